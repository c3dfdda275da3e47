#include "backends/cuda/plugin/cuda_queue.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "backends/cuda/plugin/cublas.h"
#include "backends/cuda/plugin/cudnn_convolution.h"
#include "backends/cuda/plugin/nccl_exchange.h"

namespace planish::cuda {
namespace {

struct GraphRecording final : Queue::Recording {
  explicit GraphRecording(cudaGraph_t graph)
      : executable([&](auto* made) { check_status(cudaGraphInstantiate(made, graph, 0), "preparing a graph"); },
                   cudaGraphExecDestroy) {}

  Owned<cudaGraphExec_t> executable;
};

/// Pinned, so that kernels write it and the host reads it.
struct Mailbox {
  Fault fault;
  int32_t token = 0;
};

/// A compute stream, and the libraries that work on it.
struct ComputeLane {
  std::optional<Owned<cudaStream_t>> own;
  cudaStream_t stream = *own;
  std::optional<Cublas> cublas;
  std::optional<Cudnn> cudnn;
};

class CudaQueue final : public GpuQueue {
 public:
  CudaQueue() {
    new (mailbox_.get()) Mailbox;
    lane_at(0);
  }
  ~CudaQueue() override { settle(); }

  std::shared_ptr<std::byte> allocate(size_t bytes, Memory kind) override {
    const OnOwnCard card;
    const std::shared_ptr<std::byte> memory = allocate_memory(bytes, kind);
    return {memory.get(), [this, memory](std::byte*) { settle(); }};
  }

  void copy(Stream stream, void* to, const void* from, size_t bytes) override {
    const OnOwnCard card;
    if (bytes) check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_of(stream)), "copying");
  }

  void clear(void* data, size_t bytes) override {
    const OnOwnCard card;
    if (bytes) check_status(cudaMemsetAsync(data, 0, bytes, compute()), "clearing memory");
  }

  void use_lane(int lane) override { lane_ = lane; }

  void borrow_lanes(std::span<void* const> streams) override {
    const OnOwnCard card;
    lanes_.clear();
    for (void* stream : streams) lanes_.push_back({std::nullopt, static_cast<cudaStream_t>(stream)});
    lane_at(0);
  }

  void signal(Stream stream, size_t event) override {
    const OnOwnCard card;
    while (events_.size() <= event)
      events_.emplace_back(
          [](auto* made) { check_status(cudaEventCreateWithFlags(made, cudaEventDisableTiming), "creating an event"); },
          cudaEventDestroy);
    check_status(cudaEventRecord(events_[event], handle_of(stream)), "recording an event");
  }

  void wait(Stream stream, size_t event) override {
    const OnOwnCard card;
    if (stream != Stream::host)
      return check_status(cudaStreamWaitEvent(handle_of(stream), events_.at(event), 0), "ordering streams");
    check_status(cudaEventSynchronize(events_.at(event)), "running kernels");
  }

  void finish() override {
    const OnOwnCard card;
    for_each_stream([](cudaStream_t stream) { check_status(cudaStreamSynchronize(stream), "running kernels"); });
    is_busy_ = false;
    const auto [kind, index, length] = std::exchange(mailbox().fault, {});
    const auto refuse = [](const std::string& cause) {
      throw Error("the model cannot run on these inputs: " + cause + ". --backend cpu names the operator.");
    };
    if (kind == Fault::kIndexOutOfRange)
      refuse("index " + std::to_string(index) + " is out of range for a table of " + std::to_string(length) + " rows");
    if (kind == Fault::kDivisionByZero) refuse("an integer is divided by zero");
    if (kind == Fault::kNoSuchExpert) refuse("a choice names no expert");
  }

  std::unique_ptr<Recording> record(const std::function<void()>& launch) override {
    const OnOwnCard card;
    const char* action = "capturing a graph";
    check_status(cudaStreamBeginCapture(compute(), cudaStreamCaptureModeThreadLocal), action);
    std::exception_ptr failure;
    try {
      launch();
    } catch (...) {
      failure = std::current_exception();  // the stream is useless until its capture has ended
    }
    const Owned<cudaGraph_t> graph(
        [&](auto* made) {
          const cudaError_t status = cudaStreamEndCapture(compute(), made);
          if (status != cudaSuccess && failure) std::rethrow_exception(failure);
          check_status(status, action);
        },
        cudaGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    return std::make_unique<GraphRecording>(graph);
  }

  void replay(const Recording& recording) override {
    const OnOwnCard card;
    check_status(cudaGraphLaunch(static_cast<const GraphRecording&>(recording).executable, compute()),
                 "starting a graph");
  }

  int32_t draw(const Draw& request) override {
    const OnOwnCard card;
    const size_t listed = request.history.size() + request.banned.size();
    if (const size_t bytes = sizeof(int32_t) * (request.vocabulary + listed); bytes > draw_bytes_) {
      draw_bytes_ = 0;
      draw_staging_ = allocate_memory(2 * bytes, Memory::pinned);
      draw_scratch_ = allocate_memory(2 * bytes, Memory::device);
      draw_bytes_ = 2 * bytes;
    }
    auto* staged = reinterpret_cast<int32_t*>(draw_staging_.get());
    auto* scores = reinterpret_cast<float*>(draw_scratch_.get());
    auto* ids = reinterpret_cast<int32_t*>(scores + request.vocabulary);
    std::ranges::copy(request.banned, std::ranges::copy(request.history, staged).out);
    copy(Stream::compute, ids, staged, listed * sizeof(int32_t));
    run(DrawJob{request.rules, request.logits, scores, static_cast<int>(request.vocabulary), ids,
                static_cast<int>(request.history.size()), static_cast<int>(request.banned.size()), &mailbox().token});
    finish();
    return mailbox().token;
  }

  void launch(const Job& job) override {
    const OnOwnCard card;
    std::visit([this](const auto& kind) { run(kind); }, job);
  }

 private:
  Mailbox& mailbox() const { return *reinterpret_cast<Mailbox*>(mailbox_.get()); }
  ComputeLane& lane_at(size_t lane) {
    while (lanes_.size() <= lane) lanes_.push_back({make_stream()});
    return lanes_[lane];
  }
  cudaStream_t handle_of(Stream stream) {
    if (stream == Stream::transfer) return transfer_;
    is_busy_ = true;
    return lane_at(stream == Stream::compute ? lane_ : lane_of(stream)).stream;
  }
  cudaStream_t compute() { return handle_of(Stream::compute); }

  // A borrowed stream may be destroyed while the queue is idle.
  void for_each_stream(const auto& visit) const {
    for (const ComputeLane& lane : lanes_)
      if (lane.own || is_busy_) visit(lane.stream);
    visit(transfer_);
  }

  void settle() const noexcept {
    const OnOwnCard card;
    for_each_stream([](cudaStream_t stream) { report_failure(cudaStreamSynchronize(stream), "finishing its work"); });
  }

  void run(const auto& job) { enqueue({handle_of(Stream::compute), &mailbox().fault}, job); }
  void run(const GemmJob& job) {
    const cudaStream_t stream = compute();
    std::optional<Cublas>& cublas = lanes_[lane_].cublas;
    (cublas ? *cublas : cublas.emplace(stream)).multiply(job);
  }
  void run(const ConvolutionJob& job) {
    const cudaStream_t stream = compute();
    std::optional<Cudnn>& cudnn = lanes_[lane_].cudnn;
    (cudnn ? *cudnn : cudnn.emplace(stream)).convolve(job);
  }
  void run(const ExchangeJob& job) { exchange_by_nccl(job, compute()); }

  std::deque<ComputeLane> lanes_;
  int lane_ = 0;
  /// Whether work was given to a lane since the last finish().
  bool is_busy_ = false;
  Owned<cudaStream_t> transfer_ = make_stream();
  std::vector<Owned<cudaEvent_t>> events_;
  std::shared_ptr<std::byte> mailbox_ = allocate_memory(sizeof(Mailbox), Memory::pinned);
  std::shared_ptr<std::byte> draw_staging_;
  std::shared_ptr<std::byte> draw_scratch_;
  size_t draw_bytes_ = 0;
};

}  // namespace

std::unique_ptr<GpuQueue> make_cuda_queue() {
  const OnOwnCard card;
  return std::make_unique<CudaQueue>();
}

}  // namespace planish::cuda
