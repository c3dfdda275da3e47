#include "compress/factoring.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <numeric>

#include "base/error.h"
#include "ops/builder.h"

namespace planish::compression {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using MatrixView = Eigen::Map<const Matrix>;

MatrixView view_of(const Tensor& tensor) {
  return {tensor.values<float>().data(), TensorView(tensor).rows(), TensorView(tensor).columns()};
}

MatrixView with_columns(const Matrix& matrix, int64_t columns) {
  return {matrix.data(), matrix.size() / columns, columns};
}

Tensor tensor_of(const Matrix& matrix) {
  const Tensor tensor(DType::f32, {matrix.rows(), matrix.cols()});
  std::copy_n(matrix.data(), matrix.size(), tensor.values<float>().data());
  return tensor;
}

/// a times b, through the back end.
Matrix times(const Matrix& a, const Matrix& b, Compute compute) {
  Graph graph;
  std::vector<Tensor> inputs;
  const auto input = [&](const Matrix& matrix) {
    inputs.emplace_back(DType::f32, Index{matrix.rows(), matrix.cols()}, const_cast<float*>(matrix.data()), nullptr);
    return graph.add_input("matrix", {DType::f32, {matrix.rows(), matrix.cols()}});
  };
  graph.add_output("product", graph.add(MatMul{}, {input(a), input(b)}));
  return view_of(run_once(std::move(graph), inputs, compute.backend, compute.threads)[0]);
}

/// The factor of a covariance that rounding may have left not quite positive.
Eigen::LLT<Matrix> cholesky(Matrix covariance) {
  for (float ridge = 1e-6F; ridge < 1; ridge *= 10) {
    check_interrupt();
    covariance.diagonal().array() = covariance.diagonal().array().abs() * (1 + ridge) + 1e-30F;
    if (Eigen::LLT<Matrix> factor(covariance); factor.info() == Eigen::Success) return factor;
  }
  fail("a layer's statistics are too extreme to fit it to. Check the calibration data and its scaling.");
}

/// For x with x * covariance = right.
Matrix divided(const Matrix& right, const Matrix& covariance) {
  Matrix solution = right.transpose();
  cholesky(covariance).solveInPlace(solution);
  return solution.transpose();
}

/// Keeps a fit near the source's weights where the samples say little. The fewer they are, the more it takes.
float damping_of(const Matrix& covariance, int64_t rows) {
  std::vector<float> powers(covariance.diagonal().begin(), covariance.diagonal().end());
  std::erase_if(powers, [](float power) { return power < 1e-20F; });
  if (powers.empty()) return 1;
  std::ranges::sort(powers);
  return powers[powers.size() / 2] * (0.01F + 0.2F * static_cast<float>(covariance.rows()) / static_cast<float>(rows));
}

/// Directions or channels of an input, the most useful first, and what is lost without each.
struct Ranking {
  Matrix directions;
  Index channels;
  std::vector<double> losses;
};

// The SVD of the weight on whitened inputs, by the eigenvectors of its shorter side.
Ranking rank_directions(const Matrix& weight, const Matrix& covariance, Compute compute) {
  const bool is_wide = weight.rows() <= weight.cols();
  const Eigen::LLT<Matrix> factor = is_wide ? Eigen::LLT<Matrix>() : cholesky(covariance);
  const Matrix half = times(weight, is_wide ? covariance : Matrix(factor.matrixL()), compute);
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXf> solver(is_wide ? times(half, weight.transpose(), compute)
                                                                      : times(half.transpose(), half, compute));
  const Eigen::ArrayXf powers = solver.eigenvalues().reverse().array().max(0);
  Matrix vectors = solver.eigenvectors().rowwise().reverse();
  // Each factor gets the root of a singular value, so that both can be rounded later.
  const Eigen::ArrayXf roots = (powers + 1e-7F * powers[0] + 1e-30F).sqrt().sqrt();
  Ranking ranking{.losses = {powers.begin(), powers.end()}};
  if (is_wide) {
    ranking.directions = roots.inverse().matrix().asDiagonal() * times(vectors.transpose(), weight, compute);
  } else {
    factor.matrixU().solveInPlace(vectors);
    ranking.directions = roots.matrix().asDiagonal() * vectors.transpose();
  }
  return ranking;
}

// Each round drops the few channels that the others can best stand in for, and lets them.
Ranking rank_channels(Matrix weight, const Matrix& covariance, float damping, Compute compute) {
  constexpr int64_t kMostRounds = 64;
  const int64_t in_round = ceil_div(weight.cols(), kMostRounds);
  Matrix inverse = divided(Matrix::Identity(weight.cols(), weight.cols()), covariance);
  Index left = axes_between(0, weight.cols());
  Ranking ranking;
  while (!left.empty()) {
    const Eigen::ArrayXf losses =
        weight.colwise().squaredNorm().transpose().array() / inverse.diagonal().array().max(1e-30F);
    Index kept = axes_between(0, std::ssize(left));
    std::ranges::stable_sort(kept, {}, [&](int64_t place) { return losses[place]; });
    const Index dropped(kept.begin(), kept.begin() + std::min(in_round, std::ssize(kept)));
    kept.erase(kept.begin(), kept.begin() + std::ssize(dropped));
    for (const int64_t place : dropped) {
      ranking.channels.push_back(left[place]);
      // The damping would make even a dead channel seem to matter.
      ranking.losses.push_back(std::max(losses[place] - damping * weight.col(place).squaredNorm(), 0.0F));
    }
    if (kept.empty()) break;
    std::ranges::sort(kept);
    const Matrix stand_ins = divided(inverse(kept, dropped), inverse(dropped, dropped)).transpose();
    const auto all = Eigen::seqN(0, weight.rows());
    weight = Matrix(weight(all, kept) - times(weight(all, dropped), stand_ins, compute));
    inverse = Matrix(inverse(kept, kept) - times(inverse(kept, dropped), stand_ins, compute));
    for (int64_t& place : kept) place = left[place];
    left = kept;
  }
  std::ranges::reverse(ranking.channels);
  std::ranges::reverse(ranking.losses);
  return ranking;
}

}  // namespace

/// Columns are in an order in which the parts that are narrowed alike follow each other.
struct Factoring::Problem {
  Method method;
  Compute compute;
  Index order;
  int64_t parts;
  int64_t part_width;
  Matrix covariance;
  Matrix cross;  ///< Of the wanted outputs with the inputs.
  Eigen::VectorXf input_mean;
  Eigen::VectorXf output_mean;
  Ranking ranking;

  /// Of the rows of `matrix`, each part times `by`.
  Matrix each_part(const Matrix& matrix, const Matrix& by) const {
    return with_columns(times(with_columns(matrix, by.rows()), by, compute), parts * by.cols());
  }
};

Factoring::Factoring(Method method, FilterShape shape, const Tensor& weight, const Tensor& bias,
                     const TapStatistics& statistics, Compute compute)
    : problem_(new Problem{method, compute, axes_between(0, shape.columns())}) {
  Problem& p = *problem_;
  const int64_t columns = shape.columns();
  p.parts = method == Method::weight_svd ? 1 : method == Method::spatial_svd ? shape.width : shape.height * shape.width;
  p.part_width = columns / p.parts;
  std::ranges::stable_sort(p.order, {}, [&](int64_t column) { return column / shape.channels % p.parts; });

  const auto outputs = Eigen::seqN(0, shape.outputs);
  const MatrixView moments = view_of(statistics.hessian);
  p.input_mean = moments.row(columns)(p.order).transpose();
  p.covariance = moments(p.order, p.order);
  p.covariance.noalias() -= p.input_mean * p.input_mean.transpose();
  const float damping = damping_of(p.covariance, statistics.rows);
  p.covariance.diagonal().array() += damping;
  Matrix target = view_of(weight)(outputs, p.order);
  p.output_mean = target * p.input_mean;
  if (bias.size()) p.output_mean += view_of(bias).transpose();
  if (statistics.drift.size()) {
    const MatrixView drift = view_of(statistics.drift);
    p.output_mean += drift.col(columns);
    target += divided(drift(outputs, p.order) - drift.col(columns) * p.input_mean.transpose(), p.covariance);
  }
  p.cross = times(target, p.covariance, compute);

  // The choice takes the parts to be alike and unrelated. The fit does not.
  Matrix usual = Matrix::Zero(p.part_width, p.part_width);
  for (int64_t first = 0; first < columns; first += p.part_width)
    usual += p.covariance.block(first, first, p.part_width, p.part_width) / static_cast<float>(p.parts);
  p.ranking = method == Method::channel_pruning
                  ? rank_channels(with_columns(target, p.part_width), usual, damping, compute)
                  : rank_directions(with_columns(target, p.part_width), usual, compute);
}

Factoring::~Factoring() = default;

double Factoring::error(int64_t rank) const {
  const std::vector<double>& losses = problem_->ranking.losses;
  return std::reduce(losses.begin() + rank, losses.end()) / std::reduce(losses.begin(), losses.end(), 1e-30);
}

Factors Factoring::at(int64_t rank) const {
  const Problem& p = *problem_;
  Factors factors{{p.method, rank}};
  Matrix first = Matrix::Zero(rank, p.part_width);
  if (p.method == Method::channel_pruning) {
    factors.channels.assign(p.ranking.channels.begin(), p.ranking.channels.begin() + rank);
    std::ranges::sort(factors.channels);
    for (int64_t row = 0; row < rank; ++row) first(row, factors.channels[row]) = 1;
  } else {
    first = p.ranking.directions.topRows(rank);
    factors.first = tensor_of(first);
  }
  const Matrix narrowing = first.transpose();
  const Matrix second = divided(p.each_part(p.cross, narrowing),
                                p.each_part(p.each_part(p.covariance, narrowing).transpose(), narrowing));
  const Matrix ordered = p.each_part(second, first);
  Matrix whole(ordered.rows(), ordered.cols());
  whole(Eigen::seqN(0, whole.rows()), p.order) = ordered;
  factors.second = tensor_of(second);
  factors.whole = tensor_of(whole);
  factors.bias = tensor_of(p.output_mean - ordered * p.input_mean).reshaped({whole.rows()});
  return factors;
}

}  // namespace planish::compression
