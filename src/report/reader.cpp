#include "report/reader.h"

#include <algorithm>

#include "base/error.h"
#include "report/fields.h"
#include "report/wording.h"

namespace planish::report {
namespace {

constexpr const char* kTokenRate = "tokens/s";
constexpr const char* kSampleRate = "samples/s";

// "./a.onnx" in one file is "a.onnx" in another.
std::string model_name(const std::string& text) {
  const Path path = Path(text).lexically_normal();
  return text.starts_with("./") || text.ends_with('/') ? (path.has_filename() ? path : path.parent_path()).string()
                                                       : text;
}

std::string phrase(fmt::format_string<std::string> pattern, Figure number) {
  return number ? fmt::format(pattern, whole_text(*number)) : "";
}

Machine read_machine(const Fields& machine) {
  const Figure threads = machine.positive("threads");
  const Figure memory = machine.positive("memory_bytes");
  return {joined({machine.text("cpu"), machine.text("instruction_set"),
                  threads ? counted(static_cast<size_t>(*threads), "thread") : ""},
                 ", "),
          memory ? size_text(*memory) : "", machine.text("system"), machine.text("device")};
}

std::string bench_workload(const Fields& settings, const std::string& unit) {
  if (unit != kTokenRate) return phrase("sequences of {}", settings.positive("seq_len"));
  return joined(
      {phrase("{} prompt tokens", settings.positive("prompt_tokens")),
       phrase("{} new tokens", settings.positive("new_tokens")), phrase("from depth {}", settings.positive("depth"))},
      ", ");
}

class FileReader {
 public:
  FileReader(const ResultFile& file, std::vector<Measure>& measures)
      : top_(file.contents, faulty_), measures_(measures), read_{clean_text(file.name), result_kind(file)} {}

  FileResults read() {
    read_.machine = read_machine(top_.object("machine"));
    read_.reference = model_name(top_.text("reference"));
    if (read_.kind == ResultKind::quantize || read_.kind == ResultKind::compress)
      read_quantize();
    else if (read_.kind == ResultKind::analyze)
      read_analysis();
    else
      read_list();
    if (!data_.empty()) read_.origin += "; scored on " + data_;
    read_.faulty_fields.assign(faulty_.begin(), faulty_.end());
    return std::move(read_);
  }

 private:
  void describe(const char* command) {
    std::vector<std::string> versions{joined({"planish", top_.text("planish"), command}, " ")};
    const Fields others = top_.object("versions");
    for (const std::string& name : others.keys())
      versions.push_back(joined({clean_text(name), others.text(name)}, " "));
    const Fields settings = top_.object("settings");
    read_.origin = joined(
        {joined(versions, ", "), top_.text("date"),
         joined(
             {phrase("warm-up {}", settings.number("warmup", 0)), phrase("iterations {}", settings.positive("iters")),
              phrase("rounds {}", settings.positive("rounds")), phrase("context {}", top_.positive("context"))},
             ", ")},
        "; ");
  }

  const Json& objects(const char* key, size_t most) const {
    const Json& items = top_.list(key);
    if (items.size() > most)
      fail("{} has {} {}, and a report takes {}. Report on fewer.", read_.name, items.size(), key, most);
    if (!std::ranges::all_of(items, &Json::is_object))
      fail("{} has an entry in \"{}\" that is not an object. Repair it or measure again.", read_.name, key);
    return items;
  }

  void read_list() {
    const bool is_bench = read_.kind == ResultKind::bench;
    describe(is_bench ? "bench" : "eval");
    for (const Json& item : objects("results", kMostCases)) {
      const Fields fields = top_.item(item);
      Case each{.model = model_name(fields.text("model")),
                .precision = fields.text("precision"),
                .backend = is_bench ? fields.text("backend") : backend_,
                .error = fields.text("error"),
                .notes = fields.texts("notes"),
                .batch = fields.number("batch", 1),
                .is_language_model = top_.positive("windows").has_value()};
      if (each.model.empty())
        fail("result {} in {} names no model. Repair it or measure again.", read_.cases.size() + 1, read_.name);
      std::string unit;
      if (each.error.empty()) {
        each.bytes = fields.positive("bytes");
        read_scores(fields, "", each);
        if (is_bench) unit = read_timing(fields, each);
      }
      read_.cases.push_back({std::move(each), bench_workload(top_.object("settings"), unit), unit});
    }
    if (read_.cases.empty()) fail("{} has no list of results, or an empty one. Measure again.", read_.name);
  }

  // Returns the unit of the throughput.
  static std::string read_timing(const Fields& fields, Case& each) {
    const Fields latency = fields.object("latency_ms");
    const Figure decoding = fields.positive("decode_tokens_per_s");
    each.peak_bytes = fields.positive("peak_rss_bytes");
    each.load_ms = fields.positive("load_ms");
    each.p50_ms = latency.positive("p50");
    each.p95_ms = latency.positive("p95");
    each.p99_ms = latency.positive("p99");
    each.spread = fields.number("spread", 0, 1000);
    each.throughput = fields.positive("throughput") ? fields.positive("throughput") : decoding;
    each.prompt_rate = fields.positive("prompt_tokens_per_s");
    each.first_token_ms = fields.positive("first_token_ms");
    each.baseline_change = fields.object("baseline").number("change", -1, 1e6);
    each.has_regressed = fields.object("baseline").flag("regressed");
    std::string unit = elided(fields.text("throughput_unit"), 20);
    if (unit.empty()) unit = decoding ? kTokenRate : kSampleRate;
    each.is_language_model = unit == kTokenRate;
    return unit;
  }

  void read_scores(const Fields& fields, const std::string& prefix, Case& each) {
    for (const ScoreKind& kind : kScoreKinds) {
      const std::string field = prefix + kind.field;
      const Figure value = fields.number(field, kind.least, kind.most);
      if (!value) continue;
      const Measure measure = kind.of_reference ? Measure{&kind, data_, read_.reference, {}}
                                                : Measure{&kind, data_, "", fields.positive("count")};
      const size_t index = std::ranges::find(measures_, measure) - measures_.begin();
      if (index == kMostMeasures)
        fail("with {} there are more than {} kinds of score and data. Report on fewer.", read_.name, kMostMeasures);
      if (index == measures_.size()) measures_.push_back(measure);
      each.scores[index] = {*value, fields.number(field + "_stderr", 0, kind.most).value_or(0),
                            each.model == read_.reference && value == kind.of_reference, read_.kind == ResultKind::eval,
                            each.backend};
    }
  }

  void read_quantize() {
    const bool compresses = read_.kind == ResultKind::compress;
    describe(compresses ? "compress" : "quantize");
    read_.reference = model_name(top_.text("source"));
    if (read_.reference.empty()) read_.reference = "the source";
    const std::string output = model_name(top_.text("output"));
    if (output.empty()) fail("{} names no output. Repair it or quantize again.", read_.name);
    read_side(read_.reference, "source_");
    read_side(output, "");
    read_.quantization = {output, top_.text("verdict"), {}, read_.kind};
    for (const Json& item : objects("layers", kMostLayers)) {
      const Fields layer = top_.item(item);
      read_.quantization->layers.push_back({layer.text("name"), layer.text(compresses ? "method" : "type"),
                                            layer.number(compresses ? "parameters" : "weights", 0),
                                            layer.positive("bits"), layer.number("error", 0)});
    }
  }

  Layer read_tensor(const Fields& fields) const {
    constexpr double kLargest = 1e39;
    constexpr size_t kMostBins = 256;
    const auto end = [&](const char* key) { return fields.number(key, -kLargest, kLargest); };
    Layer layer{.name = fields.text("name"),
                .type = joined({fields.text("type"), fields.text("kind")}, " "),
                .error = fields.number("error", 0),
                .alone = fields.number("alone", 0),
                .without = fields.number("without", 0),
                .drift = fields.number("drift", 0),
                .least = end("min"),
                .greatest = end("max"),
                .grid_least = end("grid_min"),
                .grid_greatest = end("grid_max")};
    for (const Json& share : fields.list("histogram"))
      if (layer.histogram.size() < kMostBins)
        layer.histogram.push_back(share.is_number() ? std::clamp(share.get<double>(), 0.0, 1.0) : 0);
    return layer;
  }

  void read_analysis() {
    describe("analyze");
    const std::string model = model_name(top_.text("model"));
    if (model.empty()) fail("{} names no model. Repair it or analyze again.", read_.name);
    read_.cases.push_back({{.model = model, .backend = backend_}});
    Quantization& analysis = read_.quantization.emplace(
        Quantization{model, "", {}, read_.kind, top_.text("measure") == "kl" ? "KL divergence" : "relative error"});
    for (const Json& item : objects("layers", kMostLayers)) analysis.layers.push_back(read_tensor(top_.item(item)));
    if (analysis.layers.empty()) return;
    const auto figure = [&](const char* key) {
      return top_.number(key, 0) ? number_text(*top_.number(key, 0)) : "no finite one";
    };
    analysis.verdict =
        fmt::format("{} of {}: the weights alone give {}, and the activations alone {}. {} suffers most",
                    analysis.measure, figure("everything"), figure("weights_only"), figure("activations_only"),
                    std::ranges::max_element(analysis.layers, {}, &Layer::harm)->name);
  }

  void read_side(const std::string& model, const std::string& prefix) {
    Case each{.model = model,
              .precision = top_.text(prefix + "precision"),
              .backend = backend_,
              .batch = 1,
              .bytes = top_.positive(prefix + "bytes"),
              .bits_per_weight = top_.positive(prefix + "bits_per_weight"),
              .p50_ms = top_.positive(prefix + "latency_ms"),
              .throughput = top_.positive(prefix + "decode_tokens_per_s"),
              .prompt_rate = top_.positive(prefix + "prompt_tokens_per_s"),
              .is_language_model = top_.positive("decode_tokens_per_s").has_value()};
    if (!each.throughput && each.p50_ms) each.throughput = 1000 / *each.p50_ms;
    if (each.throughput) each.p50_ms = 1000 / *each.throughput;
    read_scores(top_, prefix, each);
    const char* unit = each.is_language_model ? kTokenRate : kSampleRate;
    read_.cases.push_back({std::move(each), "one short trial after quantizing " + elided(read_.reference, 60), unit});
  }

  std::set<std::string> faulty_;
  Fields top_;
  std::string data_ = top_.text("data");
  std::string backend_ = top_.text("backend");
  std::vector<Measure>& measures_;
  FileResults read_;
};

}  // namespace

FileResults read_results(const ResultFile& file, std::vector<Measure>& measures) {
  return FileReader(file, measures).read();
}

}  // namespace planish::report
