// Trains the books of one OverlapCode on Gaussian rows, and prints them as src/ir/overlap_books.cpp holds them.
//   train_codebooks DENSITY SEED [ROUNDS]

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <random>

#include "quant/overlap_rounder.h"

namespace planish {
namespace {

constexpr int kTaps = OverlapCode::kTaps;
constexpr int kEntries = OverlapCode::kEntries;
constexpr int kPeriod = OverlapCode::kPeriod;
constexpr int64_t kColumns = 512;

using RealBook = std::array<std::array<float, kTaps>, kEntries>;

class Trainer {
 public:
  Trainer(int density, unsigned seed)
      : code_{density},
        random_(seed),
        books_(density / std::gcd(density, kPeriod)),
        real_(books_.size()),
        momentum_(books_.size()) {
    code_.books = books_;
    // Most of an entry's power starts in the columns that it is the last to reach.
    for (int phase = 0; RealBook & book : real_) {
      const int settled = code_.start(phase + 1) - code_.start(phase);
      for (int entry = 0; entry < kEntries; ++entry) {
        for (int tap = 0; tap < kTaps; ++tap)
          book[entry][tap] =
              normal_(random_) * (tap < settled ? 0.8F : 0.3F * std::pow(0.7F, static_cast<float>(tap - settled)));
        if (settled == 1) book[entry][0] = (static_cast<float>(entry) - 7.5F) * 0.22F;
      }
      ++phase;
    }
  }

  void train(int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const float done = static_cast<float>(round) / static_cast<float>(rounds);
      // The books find their shape in fine steps, and then settle into the steps that they will have.
      round_books(done < 0.4F ? 127 : (1 << (OverlapCode::kBits - 1)) - 1);
      code_rows(16, 16);
      for (size_t phase = 0; phase < real_.size(); ++phase)
        for (int entry = 0; entry < kEntries; ++entry)
          for (int tap = 0; tap < kTaps; ++tap) {
            real_[phase][entry][tap] += std::min(0.5F, 1 - done) * momentum_[phase][entry][tap];
            momentum_[phase][entry][tap] *= 0.85F;
          }
    }
  }

  /// Gives the share of their power that is missed, and adds the pull of their errors to the momentum.
  double code_rows(int64_t rows, int beam) {
    const Tensor numbers(DType::f32, {rows, kColumns});
    for (float& number : numbers.values<float>()) number = normal_(random_);
    OverlapRounder rounder(numbers.shape(), code_, {beam}, 1);
    const double error = sweep(EncodedTensor(numbers), InputTransform(kColumns, {}, false),
                               Feedback::none(kColumns, {}), rounder, threads_)
                             .relative;
    const int nibbles = kColumns / kPeriod * code_.density;
    const auto share = static_cast<float>(kEntries * books_.size()) / static_cast<float>(rows * nibbles);
    std::vector<float> sums(kColumns);
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* bytes = &rounder.result()->codes().values<uint8_t>()[row * nibbles / 2];
      const auto scale = static_cast<float>(rounder.result()->scales(0).values<BFloat16>()[row]);
      code_.decode(bytes, 1, sums);
      for (int nibble = 0; nibble < nibbles; ++nibble)
        for (int tap = 0, column = code_.start(nibble); tap < kTaps && column < kColumns; ++tap, ++column)
          momentum_[nibble % books_.size()][OverlapCode::nibble(bytes, nibble)][tap] +=
              share * (numbers.values<float>()[row * kColumns + column] - scale * sums[column]);
    }
    return error * error;
  }

  void print() const {
    fmt::print("density {}, deviation {:.2f}\n", code_.density, code_.deviation);
    for (const OverlapCode::Book& book : books_) {
      std::vector<std::string> entries;
      for (const auto& entry : book) entries.push_back(fmt::format("{}", fmt::join(entry, ", ")));
      fmt::print("{{{}}},\n", fmt::join(entries, ", "));
    }
  }

 private:
  /// The largest magnitude that any string of nibbles can sum to.
  int reach() const {
    std::array<int, kPeriod> lowest{};
    std::array<int, kPeriod> highest{};
    for (int phase = 0; phase < code_.density; ++phase) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const auto [low, high] =
            std::ranges::minmax(code_.book(phase), {}, [&](const auto& entry) { return entry[tap]; });
        lowest[(code_.start(phase) + tap) % kPeriod] -= low[tap];
        highest[(code_.start(phase) + tap) % kPeriod] += high[tap];
      }
    }
    return std::max(std::ranges::max(lowest), std::ranges::max(highest));
  }

  /// As finely as `limit` allows.
  void round_books(int limit) {
    for (code_.deviation = static_cast<float>(limit) / 3;; code_.deviation *= 0.99F) {
      for (size_t phase = 0; phase < real_.size(); ++phase)
        for (int entry = 0; entry < kEntries; ++entry)
          std::ranges::transform(real_[phase][entry], books_[phase][entry].begin(), [&](float tap) {
            return static_cast<int8_t>(std::clamp(std::round(tap * code_.deviation), -127.0F, 127.0F));
          });
      if (reach() <= limit) return;
    }
  }

  OverlapCode code_;
  ThreadPool threads_{1};
  std::mt19937 random_;
  std::normal_distribution<float> normal_;
  std::vector<OverlapCode::Book> books_;
  std::vector<RealBook> real_;
  std::vector<RealBook> momentum_;
};

}  // namespace
}  // namespace planish

int main(int count, char** arguments) {
  if (count < 3) {
    fmt::print(stderr, "usage: train_codebooks DENSITY SEED [ROUNDS]\n");
    return 2;
  }
  planish::Trainer trainer(std::stoi(arguments[1]), std::stoi(arguments[2]));
  trainer.train(count > 3 ? std::stoi(arguments[3]) : 2200);
  trainer.print();
  for (const int beam : {8, 32, 128}) fmt::print("beam {}: {:.5f}\n", beam, trainer.code_rows(256, beam));
}
