#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "media/preprocess.h"

namespace planish {
namespace {

constexpr std::array kFitNames{"crop", "letterbox", "stretch"};
constexpr std::array kChannelNames{"rgb", "bgr", "gray"};
constexpr std::array kFilterNames{"bilinear", "bicubic"};
constexpr std::array kLayoutNames{"nchw", "nhwc"};
constexpr std::array kRoundingNames{"pil", "transformers"};
constexpr double kLongestSide = 16384;
constexpr uint64_t kMaxSettingsBytes = 65536;

[[noreturn]] void fail_settings(const std::string& cause) {
  fail<UsageError>("the preprocessing {}. For example: {}", cause, kPreprocessExample);
}

// JSON differs from the flag's own form only in its punctuation.
class PreprocessSettings {
 public:
  explicit PreprocessSettings(std::string_view text) {
    constexpr std::string_view kPunctuation = " \t\n,;{}[]()\"'=:";
    std::vector<std::string>* values = nullptr;
    for (size_t start = 0; (start = text.find_first_not_of(kPunctuation)) != std::string_view::npos;) {
      const std::string word = lower_case(text.substr(start, text.find_first_of(kPunctuation, start) - start));
      text.remove_prefix(start + word.size());
      const size_t next = text.find_first_not_of(" \t\"'");
      if (std::isalpha(static_cast<unsigned char>(word[0])) && next != std::string_view::npos &&
          (text[next] == '=' || text[next] == ':')) {
        const auto [entry, is_new] = entries_.try_emplace(word == "deviation" ? "std" : word);
        if (!is_new) fail_settings(fmt::format("gives {} twice", word));
        values = &entry->second;
      } else if (std::ranges::count(kFitNames, word)) {
        entries_["fit"].push_back(word);
      } else if (values) {
        values->push_back(word);
      } else {
        fail_settings(fmt::format("'{}' is neither a file nor a list of settings", word));
      }
    }
    std::vector<std::string> missing;
    for (const char* key : {"size", "fit", "scale", "mean", "std", "layout"})
      if (!has(key)) missing.emplace_back(key);
    if (!missing.empty()) fail_settings(fmt::format("lacks {}, and planish does not guess", fmt::join(missing, ", ")));
  }

  bool has(const std::string& key) const { return entries_.contains(key); }

  /// One value stands for all.
  std::vector<double> numbers(const std::string& key, size_t count) {
    std::vector<double> found;
    for (const std::string_view word : take(key)) {
      const size_t mark = word.find_first_of("/x");
      const std::optional<double> left = parse_number(word.substr(0, mark));
      const std::optional<double> right = mark == std::string_view::npos ? 1 : parse_number(word.substr(mark + 1));
      if (!left || !right || *right == 0) fail_settings(fmt::format("has {}={}, which is no number", key, word));
      if (word.find('x') == std::string_view::npos)
        found.push_back(*left / *right);
      else
        found.insert(found.end(), {*left, *right});
    }
    if (found.size() == 1) found.assign(count, double{found[0]});
    if (found.size() != count)
      fail_settings(fmt::format("has {} numbers for {}, and needs {}", found.size(), key, count));
    return found;
  }

  std::vector<int64_t> sides(const std::string& key, size_t count) {
    std::vector<int64_t> found;
    for (const double side : numbers(key, count)) {
      if (side < 1 || side > kLongestSide || side != std::floor(side))
        fail_settings(fmt::format("needs whole numbers from 1 to {} for {}", kLongestSide, key));
      found.push_back(static_cast<int64_t>(side));
    }
    return found;
  }

  /// The first is the default.
  size_t choice(const std::string& key, std::span<const char* const> names) {
    if (!has(key)) return 0;
    const std::string word = fmt::to_string(fmt::join(take(key), ","));
    const auto found = std::ranges::find(names, word);
    if (found == names.end())
      fail_settings(fmt::format("has {}={}, which is none of {}", key, word, fmt::join(names, ", ")));
    return found - names.begin();
  }

  void require_all_taken() const {
    if (!entries_.empty()) fail_settings(fmt::format("has {}, which is unknown or of no use", entries_.begin()->first));
  }

 private:
  std::vector<std::string> take(const std::string& key) { return std::move(entries_.extract(key).mapped()); }

  std::map<std::string, std::vector<std::string>> entries_;
};

}  // namespace

Preprocess Preprocess::parse(const std::string& text) {
  PreprocessSettings settings(text);
  const std::vector<int64_t> size = settings.sides("size", 2);
  Preprocess result{size[0], size[1], static_cast<Fit>(settings.choice("fit", kFitNames))};
  if (result.fit == Fit::crop && settings.has("resize")) result.resize = settings.sides("resize", 1)[0];
  if (result.resize && result.resize < std::max(result.height, result.width))
    fail_settings("resizes to less than it crops");
  if (result.fit == Fit::letterbox && settings.has("fill")) result.fill = settings.numbers("fill", 1)[0];
  result.is_bicubic = settings.choice("filter", kFilterNames) == 1;
  result.rounds_as_transformers = settings.choice("rounding", kRoundingNames) == 1;
  result.channels = static_cast<Channels>(settings.choice("channels", kChannelNames));
  result.scale = settings.numbers("scale", 1)[0];
  const size_t count = result.channels == Channels::gray ? 1 : 3;
  std::ranges::copy(settings.numbers("mean", count), result.mean.begin());
  std::ranges::copy(settings.numbers("std", count), result.deviation.begin());
  if (result.scale == 0 || std::count(result.deviation.begin(), result.deviation.begin() + count, 0.0))
    fail_settings("has a scale or a std of 0");
  result.is_channels_last = settings.choice("layout", kLayoutNames) == 1;
  settings.require_all_taken();
  return result;
}

Preprocess Preprocess::from_argument(const std::string& argument) {
  if (std::error_code absent; !exists(Path(argument), absent)) return parse(argument);
  try {
    return parse(read_text_file(argument, kMaxSettingsBytes));
  } catch (const UsageError& error) {
    fail<UsageError>("{}: {}", argument, error.what());
  }
}

std::string Preprocess::text() const {
  const size_t count = channels == Channels::gray ? 1 : 3;
  const std::string detail = resize                  ? fmt::format(",resize={}", resize)
                             : fit == Fit::letterbox ? fmt::format(",fill={}", fill)
                                                     : "";
  return fmt::format("size={}x{},fit={}{},filter={}{},channels={},scale={},mean={},std={},layout={}", height, width,
                     kFitNames.at(static_cast<size_t>(fit)), detail, kFilterNames.at(is_bicubic),
                     rounds_as_transformers ? ",rounding=transformers" : "",
                     kChannelNames.at(static_cast<size_t>(channels)), scale,
                     fmt::join(std::span(mean).first(count), ","), fmt::join(std::span(deviation).first(count), ","),
                     kLayoutNames.at(is_channels_last));
}

}  // namespace planish
