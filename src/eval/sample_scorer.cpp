#include "eval/sample_scorer.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "eval/divergence.h"
#include "ops/numbers.h"

namespace planish {
namespace {

constexpr double kProbabilitySlack = 1e-2;

double root_of_ratio(double error, double length) { return length > 0 ? std::sqrt(error / length) : error > 0 ? 1 : 0; }

// Some classifiers end in [1, classes, 1, 1].
Tensor without_unit_axes(const Tensor& output) {
  const bool is_pooled = output.shape().size() > 3 && std::ranges::count(output.shape(), output.size()) > 0;
  return is_pooled ? output.reshaped({1, output.size()}) : output;
}

bool holds_distributions(const Tensor& output) {
  const std::vector<double> values = load<double>(TensorView(output));
  const size_t classes = TensorView(output).columns();
  for (std::span rest(values); !rest.empty(); rest = rest.subspan(classes)) {
    const std::span row = rest.first(classes);
    if (std::ranges::min(row) < 0 || !(std::abs(std::accumulate(row.begin(), row.end(), 0.0) - 1) < kProbabilitySlack))
      return false;
  }
  return true;
}

// Rounded probabilities need not sum to 1, but those that they are compared with do.
bool holds_probabilities(const Tensor& output, const Tensor& counterpart) {
  const auto is_share = [](double value) { return value >= 0 && value < 1 + kProbabilitySlack; };
  return holds_distributions(output) ||
         (holds_distributions(counterpart) && std::ranges::all_of(load<double>(TensorView(output)), is_share));
}

// Rows of class scores as finite logits. Models give either those or probabilities.
class ClassScores {
 public:
  ClassScores(const Tensor& output, bool are_probabilities) : classes_(TensorView(output).columns()) {
    const Tensor floats = converted(output, DType::f32);
    values_.assign(floats.values<float>().begin(), floats.values<float>().end());
    for (float& value : values_)
      value = are_probabilities ? std::log(std::max(value, 1e-30F)) : std::clamp(value, -1e30F, 1e30F);
  }

  int64_t rows() const { return std::ssize(values_) / classes_; }
  Prediction operator[](int64_t row) const { return Prediction(std::span(values_).subspan(row * classes_, classes_)); }

 private:
  int64_t classes_;
  std::vector<float> values_;
};

std::vector<double> centred_ranks(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double value : values) {
    const auto ties = std::ranges::equal_range(sorted, value);
    ranks.push_back(static_cast<double>((ties.begin() - sorted.begin()) - (sorted.end() - ties.end())));
  }
  return ranks;
}

std::optional<Estimate> estimate_if_any(const WindowedMean& mean) {
  return mean.is_empty() ? std::nullopt : std::optional(mean.estimate());
}

// Spearman's, with ties sharing their ranks. Nothing for fewer than four pairs, or if a list is constant.
std::optional<Estimate> rank_correlation(std::span<const double> a, std::span<const double> b) {
  const std::vector<double> x = centred_ranks(a);
  const std::vector<double> y = centred_ranks(b);
  const auto dot = [](const auto& u, const auto& v) { return std::inner_product(u.begin(), u.end(), v.begin(), 0.0); };
  if (x.size() < 4 || dot(x, x) == 0 || dot(y, y) == 0) return std::nullopt;
  const double rho = dot(x, y) / std::sqrt(dot(x, x) * dot(y, y));
  // Fieller, Hartley and Pearson's variance of atanh(rho).
  return Estimate{rho, (1 - rho * rho) * std::sqrt(1.06 / static_cast<double>(x.size() - 3))};
}

}  // namespace

double relative_distance(const Tensor& output, const Tensor& expected) {
  if (output.shape() != expected.shape()) return 1;
  const std::vector<double> wanted = load<double>(TensorView(expected));
  double error = 0;
  double length = 0;
  for (size_t index = 0; const double value : load<double>(TensorView(output))) {
    const double other = wanted[index++];
    if (std::isinf(value) || std::isinf(other)) {
      if (value != other) return 1;
      continue;
    }
    error += (value - other) * (value - other);
    length += other * other;
  }
  return root_of_ratio(error, length);
}

SampleScorer::SampleScorer(const std::vector<std::string>& output_names, int64_t named_classes)
    : names_(output_names),
      scored_((std::ranges::find(names_, "logits") - names_.begin()) % names_.size()),
      named_classes_(named_classes) {}

bool SampleScorer::holds_classes(const Tensor& output) const {
  const std::string name = lower_case(names_[scored_]);
  for (const char* word : {"embed", "hidden", "pooler", "feature"})
    if (name.find(word) != std::string::npos) return false;
  const TensorView view(output);
  // A map of scores may have its classes first or last.
  return is_float(output.dtype()) && view.columns() > 1 && output.shape().size() <= (name == "logits" ? 3 : 2);
}

void SampleScorer::add(std::span<const Tensor> outputs, std::span<const Tensor> reference,
                       std::span<const double> labels) {
  ++count_;
  for (const std::span<const Tensor> tensors : {outputs, reference})
    for (size_t index = 0; index < tensors.size(); ++index)
      if (std::ranges::any_of(load<double>(TensorView(tensors[index])), [](double x) { return std::isnan(x); }))
        fail("the output '{}' holds NaN. Check the data and its scaling.", names_[index]);

  if (!reference.empty()) {
    compare_numbers(outputs, reference);
    compare_choices(without_unit_axes(outputs[scored_]), without_unit_axes(reference[scored_]));
  }
  try {
    if (!labels.empty() && label_fault_.empty()) score_labels(outputs[scored_], labels);
  } catch (const Error& error) {
    label_fault_ = error.what();
  }
  for (WindowedMean* mean : {&accuracy_, &divergence_, &agreement_}) mean->end_window();
}

void SampleScorer::compare_numbers(std::span<const Tensor> outputs, std::span<const Tensor> reference) {
  if (std::ranges::none_of(outputs, is_float, &Tensor::dtype)) return;
  double& worst = worst_errors_.emplace_back();
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!is_float(outputs[index].dtype())) continue;
    if (outputs[index].size() == 1 && reference[index].size() == 1) {
      const double wanted = load<double>(TensorView(reference[index]))[0];
      if (const double error = load<double>(TensorView(outputs[index]))[0] - wanted; std::isfinite(error)) {
        lone_numbers_[index].errors.emplace_back(worst_errors_.size() - 1, error);
        lone_numbers_[index].squares += wanted * wanted;
        continue;
      }
    }
    worst = std::max(worst, relative_distance(outputs[index], reference[index]));
  }
}

std::optional<Estimate> SampleScorer::relative_error() const {
  std::vector<double> worst = worst_errors_;
  for (const auto& [output, lone] : lone_numbers_)
    for (const double usual = lone.squares / static_cast<double>(lone.errors.size());
         const auto& [sample, error] : lone.errors)
      worst[sample] = std::max(worst[sample], root_of_ratio(error * error, usual));
  WindowedMean mean;
  for (const double error : worst) {
    mean.add(error);
    mean.end_window();
  }
  return estimate_if_any(mean);
}

void SampleScorer::compare_choices(const Tensor& output, const Tensor& expected) {
  if (output.shape() != expected.shape()) return is_float(output.dtype()) ? void() : agreement_.add(0);
  if (!is_float(output.dtype())) {
    const std::vector<double> wanted = load<double>(TensorView(expected));
    for (size_t index = 0; const double choice : load<double>(TensorView(output)))
      agreement_.add(choice == wanted[index++] ? 1 : 0);
  } else if (holds_classes(output)) {
    const ClassScores scores(output, holds_probabilities(output, expected));
    const ClassScores wanted(expected, holds_probabilities(expected, output));
    for (int64_t row = 0; row < scores.rows(); ++row) {
      divergence_.add(wanted[row].divergence_to(scores[row]));
      agreement_.add(wanted[row].best() == scores[row].best() ? 1 : 0);
    }
  }
}

void SampleScorer::rank(double predicted, double label) {
  predicted_numbers_.push_back(predicted);
  labelled_numbers_.push_back(label);
}

void SampleScorer::score_labels(const Tensor& output, std::span<const double> labels) {
  constexpr double kUnscored = -100;  // as in PyTorch
  const TensorView view(output);
  if (is_float(output.dtype()) && output.size() == 1 && labels.size() == 1)
    return rank(load<double>(view)[0], labels[0]);
  const bool is_one_row = labels.size() == 1 && std::ranges::count(output.shape(), output.size()) > 0;
  const Tensor rows = is_one_row ? output.reshaped({1, output.size()}) : without_unit_axes(output);
  const int64_t classes = TensorView(rows).columns();
  std::vector<double> choices;
  if (!is_float(output.dtype()))
    choices = load<double>(view);
  else if (holds_classes(rows))
    for (const ClassScores scores(rows, holds_distributions(rows)); std::ssize(choices) < scores.rows();)
      choices.push_back(static_cast<double>(scores[std::ssize(choices)].best()));
  const auto hot = static_cast<double>(std::ranges::find(labels, 1) - labels.begin());
  const bool is_one_hot = choices.size() == 1 && classes > 1 && std::ssize(labels) == classes &&
                          std::ranges::count(labels, 1) == 1 && std::ranges::count(labels, 0) == classes - 1;
  if (is_one_hot) labels = {&hot, 1};
  if (choices.size() != labels.size())
    fail("a sample has {} label(s), and the output '{}', {}{}, is not the class scores for them.", labels.size(),
         names_[scored_], name_of(output.dtype()), shape_text(output.shape()));
  if (is_float(output.dtype()) && named_classes_ && named_classes_ != classes)
    fail("there are {} folders and the model has {} classes. Name each folder by its class's number.", named_classes_,
         classes);
  for (size_t index = 0; const double label : labels) {
    const double choice = choices[index++];
    if (label == kUnscored) continue;
    if (label != std::floor(label) ||
        (is_float(output.dtype()) && (label < 0 || label >= static_cast<double>(classes))))
      fail("the label {} is not one of the model's classes. Number them from 0.", label);
    accuracy_.add(choice == label ? 1 : 0);
  }
}

Scores SampleScorer::scores() const {
  Scores scores{.kl = estimate_if_any(divergence_),
                .top1_agreement = estimate_if_any(agreement_),
                .count = count_,
                .relative_error = relative_error()};
  if (!label_fault_.empty()) return scores;
  scores.accuracy = estimate_if_any(accuracy_);
  scores.spearman = rank_correlation(predicted_numbers_, labelled_numbers_);
  return scores;
}

}  // namespace planish
