#include "convert/gguf/export/export.h"

#include "base/progress.h"
#include "convert/gguf/blocks.h"
#include "convert/gguf/export/settings.h"
#include "convert/gguf/export/vocabulary.h"
#include "convert/gguf/names.h"
#include "convert/ollama/modelfile.h"

namespace planish {
namespace {

constexpr size_t kGgufMeasurementRoom = 1536;
constexpr int64_t kGgmlQuantizationVersion = 2;

uint64_t padded_in_gguf(uint64_t bytes) { return round_up(static_cast<int64_t>(bytes), kGgufAlignment); }

// llama.cpp refuses a file with a tensor that it does not expect.
bool gguf_holds_bias(const std::string& architecture, const std::string& module) {
  const bool is_projection = module.ends_with("attn_q") || module.ends_with("attn_k") || module.ends_with("attn_v");
  return architecture == "llama" || architecture == "gpt2" || (architecture.starts_with("qwen2") && is_projection);
}

}  // namespace

struct GgufExporter::Planned {
  std::string name;
  std::vector<int64_t> shape;
  /// Their rows follow each other.
  std::vector<Constant> parts;
  std::vector<std::string> part_names;
  bool is_paired = false;
  /// As llama.cpp's kernels need vectors, and as its own files have routers.
  bool stays_f32 = true;

  uint64_t bytes_in(const GgmlType& type) const { return ggml_bytes(type.number, shape); }
  bool fits(const GgmlType& type) const { return shape.back() % type.block_size == 0; }

  const GgmlType& type(const DescribedDecoder& model) const {
    const Encoding encoding = stays_f32 ? Encoding{} : parts[0]->encoding();
    const GgmlType* found = find_ggml_type(encoding);
    if (!found || !fits(*found))
      model.refuse_rounding(fmt::format("{} in {}, which is none of GGUF's types", part_names[0], encoding.text()));
    for (size_t index = 1; index < parts.size() && !stays_f32; ++index)
      if (parts[index]->encoding() != encoding)
        model.refuse_rounding(fmt::format("{} and {} in different encodings, where GGUF has one tensor", part_names[0],
                                          part_names[index]));
    return *found;
  }
};

GgufExporter::GgufExporter(const Bundle& source)
    : model_(source, "GGUF"),
      architecture_(gguf_architecture_of_family(source.facts.architecture)),
      recipe_(source.facts.recipe) {
  if (architecture_.empty()) model_.refuse("the architecture " + source.facts.architecture);
  GgufSettings settings = gguf_settings(model_, architecture_, source);
  const GgufVocabulary vocabulary = gguf_vocabulary(model_, source);
  model_name_ = vocabulary.model_name;
  keys_ = std::move(settings.keys);
  keys_.append(vocabulary.keys);
  rope_divisors_ = std::move(settings.rope_divisors);

  std::map<std::vector<std::string>, size_t> slot_places;
  for (const Planned& tensor : tensors_of(source.graph)) {
    if (tensor.stays_f32) continue;
    const auto [place, is_new] = slot_places.emplace(tensor.part_names, slots_.size());
    if (is_new) slots_.push_back({tensor.part_names});
    std::vector<Offer>& options = slots_[place->second].options;
    for (size_t index = 0; const GgmlType& type : ggml_types()) {
      if (!tensor.fits(type)) continue;
      if (is_new) options.push_back({type.encoding, 0, std::string(type.name), type.coarsens_input()});
      options[index++].bytes += padded_in_gguf(tensor.bytes_in(type));
    }
  }
  const std::string chat =
      vocabulary.tokenizer ? modelfile_template(*vocabulary.tokenizer, vocabulary.added_start) : "";
  modelfile_lines_ = chat + modelfile_stops(vocabulary.stops);
}

std::vector<GgufExporter::Planned> GgufExporter::tensors_of(const Graph& graph) const {
  using Layout = GgufModule::Layout;
  const DecoderSpec& spec = model_.spec();
  DecoderWeights weights = model_.weights_of(graph);
  const bool is_tied = weights[spec.head + ".weight"][0]->constant == weights[spec.embedding + ".weight"][0]->constant;
  if (!is_tied && architecture_ == "gemma2") model_.refuse("a head of its own, which GGUF's gemma2 lacks");
  // llama.cpp's qwen2moe alone does not fall back on the embedding.
  if (is_tied && architecture_ != "qwen2moe") weights.erase(spec.head + ".weight");

  std::vector<Planned> tensors;
  tensors.reserve(rope_divisors_.size() + weights.size());
  for (const auto& [name, divisors] : rope_divisors_) tensors.push_back({name, divisors->shape(), {divisors}, {name}});
  for (const GgufModule& module : gguf_modules(architecture_, spec)) {
    for (const std::string ending : {".weight", ".bias"}) {
      Planned tensor{.name = module.name + ending, .is_paired = module.layout == Layout::paired};
      int64_t rows = 0;
      for (const std::string& each : module.modules) {
        for (const Value* part : weights[each + ending]) {
          tensor.parts.push_back(part->constant);
          tensor.part_names.push_back(part->name);
          rows += part->constant->shape()[0];
        }
      }
      if (tensor.parts.empty()) continue;
      if (ending == ".bias" && !gguf_holds_bias(architecture_, module.name))
        model_.refuse(fmt::format("the bias {}, which GGUF's {} lacks", tensor.part_names[0], architecture_));
      tensor.shape = tensor.parts[0]->shape();
      if (module.layout == Layout::stacked)
        tensor.shape.insert(tensor.shape.begin(), std::ssize(tensor.parts));
      else if (module.layout == Layout::flat)
        tensor.shape = {tensor.shape.back()};
      else
        tensor.shape[0] = rows;
      tensor.stays_f32 = tensor.shape.size() == 1 || module.name.ends_with("ffn_gate_inp");
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

// Up to the measurements, so that those can be written again.
GgufMetadata GgufExporter::first_keys(const std::string& measurements) const {
  GgufMetadata keys;
  keys.add_text("general.architecture", architecture_);
  keys.add_text("general.type", "model");
  keys.add_text("general.name", model_name_);
  if (recipe_.empty()) return keys;
  keys.add_text(kGgufRecipeKey, recipe_);
  std::string room = measurements.size() <= kGgufMeasurementRoom ? measurements : "";
  room.resize(kGgufMeasurementRoom, ' ');
  keys.add_text(kGgufMeasurementsKey, room);
  return keys;
}

std::string GgufExporter::header_of(const std::vector<Planned>& tensors) const {
  std::vector<GgufEntry> entries;
  std::map<uint32_t, int64_t> weights_by_file_type;
  for (const Planned& tensor : tensors) {
    const GgmlType& type = tensor.type(model_);
    entries.push_back({tensor.name, type.number, tensor.shape, tensor.bytes_in(type)});
    // As llama.cpp names its mixtures: after the layers, whatever the tables have.
    if (!tensor.stays_f32 && tensor.name.starts_with("blk."))
      weights_by_file_type[type.file_type] += element_count(tensor.shape);
  }
  GgufMetadata keys = first_keys("");
  const auto weights_in = [](const auto& entry) { return entry.second; };
  keys.add_count("general.file_type", std::ranges::max_element(weights_by_file_type, {}, weights_in)->first);
  keys.add_count("general.quantization_version", kGgmlQuantizationVersion);
  keys.append(keys_);
  return gguf_header(keys, entries);
}

uint64_t GgufExporter::file_bytes(const Graph& graph) const {
  const std::vector<Planned> tensors = tensors_of(graph);
  uint64_t bytes = header_of(tensors).size();
  for (const Planned& tensor : tensors) bytes += padded_in_gguf(tensor.bytes_in(tensor.type(model_)));
  return bytes;
}

void GgufExporter::write(const Graph& graph, OutputFile& file) const {
  const std::vector<Planned> tensors = tensors_of(graph);
  Progress progress("Writing", file_bytes(graph), Progress::Unit::bytes);
  const auto append = [&](const void* data, size_t bytes) {
    file.append(data, bytes);
    progress.advance(bytes);
  };
  const std::string header = header_of(tensors);
  append(header.data(), header.size());
  for (const Planned& tensor : tensors) {
    const auto source_row = [&](int64_t row) {
      return tensor.is_paired ? row_before_pairing(row, model_.spec().stack.attention.head_size) : row;
    };
    const auto blocks_of = [&](const EncodedTensor& band) {
      try {
        return tensor.stays_f32 ? band.decoded() : ggml_from_constant(band);
      } catch (const Error& error) {
        model_.refuse_rounding(fmt::format("{}, where {}", tensor.part_names[0], error.what()));
      }
    };
    for (const Constant& part : tensor.parts)
      for_each_band(*part, source_row, [&](const EncodedTensor& band) {
        const Tensor blocks = blocks_of(band);
        append(blocks.data(), blocks.bytes());
      });
    append(std::array<char, kGgufAlignment>{}.data(), padded_in_gguf(file.size()) - file.size());
  }
}

void GgufExporter::write_measurements(const std::string& json, OutputFile& file) const {
  const GgufMetadata keys = first_keys(json);
  file.write_at(kGgufMetadataStart, keys.bytes().data(), keys.bytes().size());
}

void GgufExporter::commit(OutputFile& file) const {
  commit_with_modelfile(file, modelfile_text(file.path(), modelfile_lines_));
}

}  // namespace planish
