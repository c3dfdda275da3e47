#include "api/quantized_file.h"

#include "api/export.h"
#include "api/stand_in_inputs.h"
#include "base/temporary_folder.h"
#include "compiler/precision.h"
#include "convert/gguf/blocks.h"
#include "convert/gguf/import.h"
#include "convert/ollama/modelfile.h"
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

  void set_recipe(std::string json) override { writer_.set_recipe(std::move(json)); }
  uint64_t bytes_for(const Graph& sketch) const override {
    // The manifest of the real graph may pack a little worse.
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

class GgufOutput final : public QuantizedFile {
 public:
  GgufOutput(Path path, GgufExporter writer) : path_(std::move(path)), writer_(std::move(writer)) {
    modelfile_text(path_, "");  // checks the name
  }

  void set_recipe(std::string json) override { writer_.set_recipe(std::move(json)); }
  uint64_t bytes_for(const Graph& sketch) const override { return writer_.file_bytes(sketch); }
  void open(uint64_t bytes) override { file_.emplace(path_).require_space(bytes); }
  void write(Graph& graph) override { writer_.write(graph, *file_); }
  std::string type_name(const Value& weight) const override {
    return std::string(find_ggml_type(weight.type.encoding)->name);
  }
  Bundle reopen(Contents) const override {
    Bundle bundle = import_gguf_parts({file_->pending_path()}, {.name = path_}, Contents::everything);
    round_activations(bundle.graph, [](const Encoding& weights) { return find_ggml_type(weights)->coarsens_input(); });
    return bundle;
  }
  void commit(const std::string& measurements) override {
    writer_.write_measurements(measurements, *file_);
    writer_.commit(*file_);
  }

 private:
  Path path_;
  GgufExporter writer_;
  std::optional<OutputFile> file_;
};

class CheckpointOutput final : public QuantizedFile {
 public:
  CheckpointOutput(Path path, CheckpointExporter writer) : path_(std::move(path)), writer_(std::move(writer)) {}

  void set_recipe(std::string json) override { writer_.set_recipe(std::move(json)); }
  uint64_t bytes_for(const Graph& sketch) const override { return writer_.file_bytes(sketch); }
  void open(uint64_t bytes) override {
    require_free_folder(path_);
    OutputFile(folder_.emplace(path_).path() / "trial").require_space(bytes);
  }
  void write(Graph& graph) override {
    writer_.write(graph, folder_->path() / path_.filename());
    bytes_ = writer_.file_bytes(graph);
  }
  Bundle reopen(Contents) const override {
    Bundle bundle = load_bundle(folder_->path() / path_.filename(), Contents::everything, {}, Purpose::exactness);
    bundle.name = path_;
    bundle.bytes = bytes_;
    return bundle;
  }
  void commit(const std::string&) override { folder_->publish({path_.filename()}); }

 private:
  Path path_;
  CheckpointExporter writer_;
  std::optional<TemporaryFolder> folder_;
  uint64_t bytes_ = 0;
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

  void set_recipe(std::string json) override { about_.facts.recipe = std::move(json); }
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

void require_safe_output(const Path& output, const Bundle& source, const QuantizeSettings& settings) {
  const QuantizeOptions& options = settings.options;
  if (settings.recipe.is_for_onnx) require_not_an_input(onnx_data_path(output), source.files);
  require_not_an_input(output, source.files);
  require_not_an_input(output, {options.calibration, options.data, options.preprocess, options.recipe});
}

std::unique_ptr<QuantizedFile> QuantizedFile::make(const Path& path, Engine& source, ModelFacts facts,
                                                   const QuantizeSettings& settings, const QuantizeData& data) {
  if (data.preprocess) facts.preprocess = data.preprocess->text();
  if (settings.gguf) return std::make_unique<GgufOutput>(path, *settings.gguf);
  if (settings.checkpoint) return std::make_unique<CheckpointOutput>(path, *settings.checkpoint);
  if (settings.recipe.is_for_onnx) return std::make_unique<OnnxOutput>(path, source, std::move(facts), settings, data);
  return std::make_unique<PlanishOutput>(path, std::move(facts), source.bundle().tokenizer);
}

}  // namespace planish
