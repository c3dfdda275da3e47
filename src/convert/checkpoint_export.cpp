#include "convert/checkpoint_export.h"

#include "base/progress.h"
#include "convert/checkpoint_forms.h"
#include "convert/planish_file.h"
#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {

namespace {

const Node* linear_of(const Value& weight) {
  const auto found = std::ranges::find_if(weight.users, [](const Node* user) { return user->op.as<Linear>(); });
  return found == weight.users.end() || (*found)->inputs[1] != &weight ? nullptr : *found;
}

const Node* input_rounding_of(const Value& weight) {
  const Node* source = linear_of(weight) ? linear_of(weight)->inputs[0]->producer : nullptr;
  return source && source->op.as<Encode>() ? source : nullptr;
}

bool rounds_inputs_by_token(const Value& weight) {
  const Node* node = input_rounding_of(weight);
  const Encoding& own = weight.constant->encoding();
  if (!node || node->inputs[Encode::kScale] || own.bits != 8 || own.scales.empty() || own.scales[0].group) return false;
  const Encoding& encoding = node->op.as<Encode>()->encoding;
  return encoding == Encoding::rows_of(own.codes) ||
         (own.is_integer() && encoding == Encoding::rows_of(Encoding::Codes::natural));
}

bool is_in_expert(const std::string& weight, const DecoderSpec& spec) {
  return spec.stack.mixture && weight.find(spec.stack.mixture->expert_prefix) != std::string::npos;
}

// `offset` is what the graph has added to a gain.
CheckpointTensor float_tensor(const std::string& name, const CheckpointModule& module, float offset) {
  const std::vector<int64_t> shape = module.shape();
  if (shape.size() > 1)
    return {{name, module.encoding().float_type(), shape}, module.parts, [](const EncodedTensor& band) {
              return band.codes();
            }};
  return {{name, DType::f32, shape}, module.parts, [offset](const EncodedTensor& band) {
            Tensor numbers = TensorView(band.codes()).copy();
            for (float& number : numbers.values<float>()) number -= offset;
            return numbers;
          }};
}

}  // namespace

struct CheckpointExporter::Plan {
  std::vector<CheckpointTensor> tensors;
  std::string header;
  std::map<std::string, std::string> small_files;
  bool drops_rounding = false;
  bool suits_transformers = true;

  uint64_t bytes() const {
    uint64_t total = header.size();
    for (const CheckpointTensor& tensor : tensors) total += tensor.bytes();
    for (const auto& [name, text] : small_files) total += text.size();
    return total;
  }
};

CheckpointExporter::CheckpointExporter(const Bundle& source, std::string_view format)
    : form_(format == "vptq" ? &vptq_checkpoint_form() : &compressed_tensors_form()),
      model_(source, form_->name),
      config_(source.facts.config),
      recipe_(source.facts.recipe) {
  if (model_.spec().stack.stored == Modules::Stored::by_input)
    model_.refuse("Conv1D modules, and the format holds only Linear ones");
  if (model_.spec().find_text_weights) model_.refuse("a vision tower, which planish does not read");
  if (!parse_json(config_, source.name).contains("architectures"))
    fail("{} has no config.json that names its class under \"architectures\". Start from a transformers checkpoint.",
         source.name);
  for (const auto& [name, member] : kTokenizerFiles) assets_[name] = source.tokenizer.*member;
  assets_["generation_config.json"] = source.facts.generation_config;

  const DecoderWeights weights = model_.weights_of(source.graph);
  std::map<std::string, std::vector<CheckpointModule>> together;
  std::map<std::string, WeightSlot> slots;
  for (const auto& [name, parts] : weights) {
    const std::string slot = slot_of(name, weights);
    if (slot.empty() || name == model_.spec().head + ".weight") continue;  // few runtimes take a quantized head
    CheckpointModule& module = together[slot].emplace_back();
    for (const Value* part : parts) {
      module.parts.push_back(part->constant);
      slots[slot].weights.push_back(part->name);
    }
  }
  for (auto& [name, slot] : slots) {
    for (const char* text : form_->usual_encodings) {
      Offer option{Encoding::parse(text), 0, text};
      bool fits = true;
      for (const CheckpointModule& module : together[name]) {
        fits &= form_->holds(option.encoding, module.shape()[1]);
        option.bytes += EncodedTensor::stored_bytes(module.shape(), option.encoding);
      }
      if (fits) slot.options.push_back(option);
    }
    std::ranges::stable_sort(slot.options, {}, &Offer::bytes);
    if (form_->usual_encodings.empty() || !slot.options.empty()) slots_.push_back(std::move(slot));
  }
}

// The same for the weights that vLLM joins: q, k and v; gate and up. So too for all experts, which transformers decodes
// with one scheme. Empty for one that stays float.
std::string CheckpointExporter::slot_of(const std::string& weight, const DecoderWeights& weights) const {
  const DecoderSpec& spec = model_.spec();
  const StackSpec& stack = spec.stack;
  const Value& value = *weights.at(weight)[0];
  if (!linear_of(value) || value.constant == weights.at(spec.embedding + ".weight")[0]->constant) return "";
  const auto ends_with = [&](const std::string& module) { return weight.ends_with("." + module + ".weight"); };
  if (stack.mixture) {
    if (ends_with(stack.mixture->router) || ends_with(stack.mixture->shared_gate)) return "";
    if (is_in_expert(weight, spec) && form_->joins_modules) return "experts";
  }
  const std::string owner = weight.substr(0, weight.rfind('.', weight.rfind('.') - 1));
  const bool is_joined = ends_with("q_proj") || ends_with("k_proj") || ends_with("v_proj") || ends_with("gate_proj") ||
                         ends_with("up_proj");
  return is_joined && form_->joins_modules ? owner : weight;
}

CheckpointExporter::Plan CheckpointExporter::plan_for(const Graph& graph) const {
  const DecoderSpec& spec = model_.spec();
  const DecoderWeights weights = model_.weights_of(graph);
  const bool is_tied =
      weights.at(spec.head + ".weight")[0]->constant == weights.at(spec.embedding + ".weight")[0]->constant;
  Plan plan;
  std::vector<CheckpointModule> coded;
  std::vector<std::string> ignored;
  std::map<std::string, const Value*> first_in_slot;
  for (const auto& [name, parts] : weights) {
    const std::string stem = name.substr(0, name.rfind('.'));
    const std::string slot = slot_of(name, weights);
    CheckpointModule module{checkpoint_name(spec, stem),
                            {},
                            rounds_inputs_by_token(*parts[0]),
                            weights.contains(stem + ".bias"),
                            is_in_expert(name, spec)};
    for (const Value* part : parts) {
      const Encoding& encoding = module.parts.emplace_back(part->constant)->encoding();
      if (part->type.rank() == 1) continue;
      if (encoding.is_packed() && (slot.empty() || !form_->holds(encoding, part->constant->columns())))
        model_.refuse_rounding(
            fmt::format("{} in {}, which the format cannot hold there", part->name, encoding.text()));
      if (encoding.is_vptq() && parts.size() > 1) model_.refuse("joined modules, whose parts have their own centroids");
      const Value& first = *first_in_slot.emplace(slot.empty() ? name : slot, part).first->second;
      if (encoding != first.constant->encoding() || rounds_inputs_by_token(*part) != rounds_inputs_by_token(first))
        model_.refuse_rounding(fmt::format("{} and {} rounded differently, which {}", first.name, part->name,
                                           module.is_expert ? "transformers decodes alike" : "vLLM joins"));
    }
    plan.drops_rounding |= !module.rounds_inputs && input_rounding_of(*parts[0]);
    if (!slot.empty() && module.encoding().is_packed()) {
      coded.push_back(module);
      std::ranges::move(form_->tensors(module), std::back_inserter(plan.tensors));
      continue;
    }
    if (linear_of(*parts[0]) && stem != spec.embedding) ignored.push_back(module.name);
    if (is_tied && stem == spec.head) continue;
    const float offset = name.ends_with(".weight") ? spec.stack.norm.gain_offset : 0;
    plan.tensors.push_back(float_tensor(module.name + name.substr(stem.size()), module, offset));
  }

  // safetensors allows no padding, so wider elements go first to keep all of them aligned.
  std::ranges::stable_sort(plan.tensors, std::greater{},
                           [](const auto& tensor) { return size_of(tensor.entry.dtype); });
  std::vector<TensorEntry> entries(plan.tensors.size());
  std::ranges::transform(plan.tensors, entries.begin(), &CheckpointTensor::entry);
  plan.header = safetensors_header(entries, {{"format", "pt"}});

  plan.suits_transformers = !spec.stack.mixture || coded.empty() || form_->loads_as_mixture(coded);
  Json config = parse_json(config_, "config.json");
  config["tie_word_embeddings"] = is_tied;
  if (!coded.empty()) config["quantization_config"] = form_->config(coded, ignored, spec.head);
  plan.small_files = assets_;
  plan.small_files["config.json"] = json_text(config, 2) + "\n";
  plan.small_files[kCheckpointRecipe] = recipe_;
  std::erase_if(plan.small_files, [](const auto& file) { return file.second.empty(); });
  return plan;
}

uint64_t CheckpointExporter::file_bytes(const Graph& graph) const { return plan_for(graph).bytes(); }

void CheckpointExporter::write(const Graph& graph, const Path& folder) const {
  const Plan plan = plan_for(graph);
  if (plan.drops_rounding)
    warn(fmt::format("{} cannot hold how some activations are rounded, so they stay floats", form_->name));
  if (!plan.suits_transformers)
    warn("transformers will not load this: it takes no float or W8A8 experts in a quantized checkpoint");
  std::error_code ignored;  // the first file says what is wrong
  create_directory(folder, ignored);
  OutputFile file(folder / "model.safetensors");
  file.require_space(plan.bytes());
  Progress progress("Writing", plan.bytes(), Progress::Unit::bytes);
  file.append(plan.header);
  for (const CheckpointTensor& tensor : plan.tensors)
    for (const Constant& part : tensor.parts)
      for_each_band(*part, std::identity{}, [&](const EncodedTensor& band) {
        const Tensor contents = tensor.contents(band);
        file.append(contents.data(), contents.bytes());
        progress.advance(contents.bytes());
      });
  file.commit();
  for (const auto& [name, text] : plan.small_files) write_file(folder / name, text);
}

void require_free_folder(const Path& folder) {
  std::error_code ignored;
  const std::filesystem::file_status status = symlink_status(folder, ignored);
  if (exists(status) && !(is_directory(status) && is_empty(folder, ignored)))
    fail("{} exists, and planish replaces no folder. Remove it, or choose another name.", folder.string());
}

}  // namespace planish
