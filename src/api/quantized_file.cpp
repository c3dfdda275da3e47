#include "api/quantized_file.h"

#include "api/stand_in_inputs.h"
#include "base/temporary_folder.h"
#include "convert/onnx/export/export.h"
#include "convert/onnx/export/lowering.h"
#include "convert/onnx/import.h"
#include "convert/planish_file.h"
#include "quant/halves.h"

namespace planish {
namespace {

class PlanishOutput final : public QuantizedFile {
 public:
  PlanishOutput(Path path, ModelFacts facts, const TokenizerFiles& tokenizer)
      : path_(std::move(path)), writer_(std::move(facts), tokenizer) {}

  uint64_t bytes_for(const Graph& sketch) const override {
    // The header and the manifest come out a little longer or shorter with each choice of widths.
    constexpr uint64_t kSlackPerConstant = 16;
    return writer_.file_bytes(sketch) + kSlackPerConstant * sketch.constants().size();
  }
  void open(uint64_t bytes) override { file_.emplace(path_).require_space(promised_ = bytes); }
  void write(Graph& graph) override {
    writer_.write(graph, *file_);
    PLANISH_CHECK(file_->size() <= promised_);
  }
  Bundle reopen(Contents) const override { return read_planish(file_->pending_path(), path_); }
  void commit(const std::string& measurements) override {
    writer_.write_measurements(measurements, *file_);
    file_->commit();
  }

 private:
  Path path_;
  PlanishWriter writer_;
  std::optional<OutputFile> file_;
  uint64_t promised_ = 0;
};

class OnnxOutput final : public QuantizedFile {
 public:
  OnnxOutput(Path path, Engine& source, ModelFacts facts, const QuantizeSettings& settings, const QuantizeData& data)
      : path_(std::move(path)),
        source_(source),
        settings_(settings),
        about_{.name = source.bundle().name, .facts = std::move(facts), .tokenizer = source.bundle().tokenizer} {
    about_.facts.context = context_with_past(source.bundle());
    if (settings.computes_in_f16) samples_ = data.calibration.samples;
    if (source.is_encoder_decoder())
      warn("as ONNX, an encoder-decoder runs only on tensors. To generate with it, write a .planish file");
  }

  uint64_t bytes_for(const Graph& sketch) const override {
    return onnx_bytes(with_past_if_needed(sketch.clone()), about_, kOptions);
  }
  void open(uint64_t bytes) override {
    OutputFile(path_).require_space(bytes);
    folder_.emplace(path_);
  }
  void write(Graph& graph) override {
    graph = with_past_if_needed(std::move(graph));
    if (settings_.computes_in_f16) narrow(graph);
    export_onnx(graph, about_, folder_->path() / path_.filename(), kOptions);
  }
  Bundle reopen(Contents contents) const override {
    return import_onnx(folder_->path() / path_.filename(), path_, contents);
  }
  void commit(const std::string&) override {
    const Path data = onnx_data_path(path_.filename());
    folder_->publish(exists(folder_->path() / data) ? std::vector{data, path_.filename()}
                                                    : std::vector{path_.filename()});
  }

 private:
  static constexpr OnnxExportOptions kOptions{.may_use_microsoft_operators = true};

  bool gains_past() const { return source_.is_language_model() && !source_.past(); }
  Graph with_past_if_needed(Graph graph) const {
    return gains_past() ? onnx::with_past_and_present(graph) : std::move(graph);
  }

  void narrow(Graph& graph) {
    if (samples_.empty()) {
      constexpr int64_t kLength = 64;
      const ModelFacts& facts = about_.facts;
      const int64_t length = std::min(
          {kLength, facts.context ? facts.context : kLength, facts.head.positions ? facts.head.positions : kLength});
      note("Finding what would overflow f16 on made-up inputs. With --calib, that is found on yours.");
      samples_ = {stand_in_inputs(source_, builtin_calibration_text(), 4, length)};
      if (source_.past()) samples_[0] = source_.past()->inputs_for(samples_[0][source_.past()->tokens]);
    }
    if (gains_past())
      for (Sample& sample : samples_) sample = PastInterface::of(graph)->inputs_for(sample[0]);
    if (const int64_t kept =
            compute_in_halves(graph, samples_, settings_.recipe.exclude, {source_.backend(), source_.threads()}))
      note(fmt::format("{} layers compute in f32, since their numbers come near the limits of f16.", kept));
  }

  Path path_;
  Engine& source_;
  const QuantizeSettings& settings_;
  Bundle about_;
  std::vector<Sample> samples_;
  std::optional<TemporaryFolder> folder_;
};

}  // namespace

std::unique_ptr<QuantizedFile> QuantizedFile::make(const Path& path, Engine& source, ModelFacts facts,
                                                   const QuantizeSettings& settings, const QuantizeData& data) {
  if (settings.recipe.is_for_onnx) return std::make_unique<OnnxOutput>(path, source, std::move(facts), settings, data);
  return std::make_unique<PlanishOutput>(path, std::move(facts), source.bundle().tokenizer);
}

}  // namespace planish
