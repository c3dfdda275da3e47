// Convolutions, pools and patches.

#include "backends/cuda/kernels.h"
#include "base/scratch.h"
#include "ops/checks.h"

namespace planish::cuda {
namespace {

constexpr int64_t kMostImageAxes = 5;

/// `spec` is a WindowSpec or a ConvTranspose.
SlidingWindow sliding_window(const auto& spec, const TensorView& x) {
  const auto narrow = [](int64_t size) {
    require(std::abs(size) <= INT32_MAX, "an axis is too long for the GPU");
    return static_cast<int>(size);
  };
  SlidingWindow window{x.shape[0], x.shape[1]};
  for (size_t axis = 0; axis + 2 < x.shape.size(); ++axis) {
    const WindowAxis along = spec.along(axis, x.shape[2 + axis]);
    const size_t at = kMostImageAxes - x.shape.size() + axis;
    window.inputs[at] = narrow(along.inputs);
    window.outputs[at] = narrow(along.outputs);
    window.kernel[at] = narrow(along.kernel);
    window.stride[at] = narrow(along.stride);
    window.dilation[at] = narrow(along.dilation);
    window.before[at] = narrow(along.before);
    window.after[at] = narrow(along.after);
  }
  return window;
}

bool slides_over_f32(const Node& node) { return first_is_f32(node) && node.inputs[0]->type.rank() <= kMostImageAxes; }

std::unique_ptr<Kernel> make_pool(const Node& node, const KernelContext&) {
  using enum PoolJob::Kind;
  const Pool& op = *node.op.as<Pool>();
  const PoolJob::Kind kind = op.function == "max"    ? max
                             : op.function == "sum"  ? sum
                             : op.function == "mean" ? mean
                                                     : padded_mean;
  return kernel_from(node, Shapes::to_check, [kind, spec = op.window](const KernelCall& call) {
    launch(call, PoolJob{kind, sliding_window(spec, call.inputs[0]), call.inputs[0].as<float>(),
                         call.outputs[0].as<float>()});
  });
}

std::unique_ptr<Kernel> make_patches(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [spec = node.op.as<Patches>()->window](const KernelCall& call) {
    launch(call,
           PatchesJob{sliding_window(spec, call.inputs[0]), call.inputs[0].as<float>(), call.outputs[0].as<float>()});
  });
}

std::unique_ptr<Kernel> make_transposed(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [op = *node.op.as<ConvTranspose>()](const KernelCall& call) {
    const Views in = call.inputs;
    SlidingWindow window = sliding_window(op, in[0]);
    window.channels = call.outputs[0].shape[1];
    launch(call, TransposedConvolutionJob{window, in[0].shape[1], op.groups, in[0].as<float>(), in[1].as<float>(),
                                          in[2].as<float>(), call.outputs[0].as<float>()});
  });
}

class ConvolutionKernel final : public Kernel {
 public:
  explicit ConvolutionKernel(Conv op) : op_(std::move(op)) {}

  std::string name() const override { return "Conv"; }
  bool needs_shapes_checked() const override { return true; }

  void run(const KernelCall& call) const override {
    const TensorView& x = call.inputs[0];
    const TensorView& out = call.outputs[0];
    if (x.size() == 0) {
      call.queue->clear(out.data, out.bytes());
    } else {
      ConvolutionJob job{x.dtype,
                         sliding_window(op_.window, x),
                         static_cast<int>(op_.groups),
                         static_cast<int>(out.shape[1]),
                         x.data,
                         call.inputs[1].data,
                         out.data};
      pad_if_uneven(call, job);
      convolve_in_parts(call, job);
    }
    if (const TensorView& bias = call.inputs[2]; bias.data)
      launch(call, MapJob{Function::add, out.dtype, out.dtype, out.data, bias.data, out.data,
                          indexing_of<2>(out.shape, {dense_strides(out.shape), PerAxis{0, 1}})});
  }

  Work work(const KernelCall& call) const override {
    const TensorView& weight = call.inputs[1];
    const int64_t depth = weight.size() / weight.shape[0];
    return {2.0 * static_cast<double>(call.outputs[0].size() * depth), 0, Kernel::work(call).bytes};
  }

 private:
  static int64_t image_size(int64_t channels, const SlidingWindow::Triple& sizes) {
    return channels * sizes[0] * sizes[1] * sizes[2];
  }

  static void pad_if_uneven(const KernelCall& call, ConvolutionJob& job) {
    SlidingWindow& window = job.window;
    std::array<int64_t, kMostImageAxes> shape{window.batch, window.channels};
    std::array<int64_t, kMostImageAxes> padded = shape;
    std::array<int64_t, kMostImageAxes> before{};
    std::array<int64_t, kMostImageAxes> after{};
    bool is_even = true;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t reach = (window.kernel[axis] - int64_t{1}) * window.dilation[axis] + 1;
      shape[2 + axis] = window.inputs[axis];
      before[2 + axis] = window.before[axis];
      padded[2 + axis] = (window.outputs[axis] - int64_t{1}) * window.stride[axis] + reach;
      after[2 + axis] = padded[2 + axis] - before[2 + axis] - shape[2 + axis];
      const int64_t spare = before[2 + axis] - after[2 + axis];
      is_even &= spare >= 0 && spare < window.stride[axis];
    }
    if (is_even) return;
    const TensorView out(call.scratch.reserve(element_count(padded) * bytes_in(job.dtype)), job.dtype, padded);
    require(out.size() / window.batch <= INT32_MAX, "an image is too large for cuDNN");
    launch(call, pad_job({call.inputs[0].data, job.dtype, shape}, before.data(), after.data(), out));
    job.x = out.data;
    std::ranges::copy(std::span(padded).last(3), window.inputs.begin());
    window.before = {};
  }

  // cuDNN counts a tensor's elements in 32 bits.
  static void convolve_in_parts(const KernelCall& call, ConvolutionJob job) {
    const int64_t read = image_size(job.window.channels, job.window.inputs);
    const int64_t written = image_size(job.filters, job.window.outputs);
    const int64_t most = INT32_MAX / std::max(read, written);
    require(most > 0, "an image is too large for cuDNN");
    for (int64_t left = job.window.batch; left > 0; left -= most) {
      job.window.batch = std::min(left, most);
      launch(call, job);
      job.x = static_cast<const std::byte*>(job.x) + job.window.batch * read * bytes_in(job.dtype);
      job.out = static_cast<std::byte*>(job.out) + job.window.batch * written * bytes_in(job.dtype);
    }
  }

  Conv op_;
};

std::unique_ptr<Kernel> make_convolution(const Node& node, const KernelContext&) {
  return std::make_unique<ConvolutionKernel>(*node.op.as<DeviceConv>());
}

}  // namespace

bool suits_cudnn(const Node& node) {
  const TensorType& x = node.inputs[0]->type;
  return x.dtype <= DType::f16 && x.rank() <= kMostImageAxes;
}

std::vector<KernelEntry> window_kernels() {
  return {{ConvTranspose::kName, make_transposed, slides_over_f32},
          {DeviceConv::kName, make_convolution},
          {Patches::kName, make_patches, slides_over_f32},
          {Pool::kName, make_pool,
           [](const Node& node) { return slides_over_f32(node) && node.op.as<Pool>()->function != "argmax"; }}};
}

}  // namespace planish::cuda
