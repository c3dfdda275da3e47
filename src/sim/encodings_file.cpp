#include "sim/encodings_file.h"

#include <regex>

#include "base/json.h"
#include "base/strings.h"

namespace planish::sim {
namespace {

constexpr int kBiasBits = 32;

template <class Number>
std::vector<Number> each_of(const std::vector<float>& numbers, const auto& function) {
  std::vector<Number> results(numbers.size());
  for (size_t entry = 0; entry < numbers.size(); ++entry)
    results[entry] = static_cast<Number>(function(numbers[entry], entry));
  return results;
}

std::vector<int64_t> integer_scales(const Grid& grid) {
  const size_t blocks = grid.scales.size() / grid.row_scales.size();
  return each_of<int64_t>(
      grid.scales, [&](float scale, size_t entry) { return std::lround(scale / grid.row_scales[entry / blocks]); });
}

Json first_version_entry(const std::string& name, const Grid& grid) {
  Json entry{{"name", name},
             {"bw", grid.type.bits},
             {"dtype", grid.type.floats ? "FLOAT" : "INT"},
             {"enc_type", "PER_TENSOR"}};
  if (grid.type.floats && grid.type.floats != DType::f16)
    fail("encodings of version 1.0.0 have no {}, which {} is in. Write {}.", grid.type.text(), printable(name),
         grid.type.has_scale() ? "version 2.0.0" : "the QDQ form");
  if (grid.type.floats) return entry;
  entry.update(
      {{"is_sym", grid.is_symmetric},
       {"scale", grid.scales},
       {"offset", each_of<double>(grid.zero_points, [&](float zero, size_t) { return grid.lowest_code() - zero; })}});
  if (grid.axis != Grid::kWholeTensor) entry["enc_type"] = "PER_CHANNEL";
  if (grid.block) entry.update({{"enc_type", "PER_BLOCK"}, {"block_size", grid.block}});
  if (!grid.scale_bits) return entry;
  const int bits = grid.type.bits + grid.scale_bits;
  entry.update({{"enc_type", "LPBQ"},
                {"bw", bits},
                {"compressed_bw", grid.type.bits},
                {"scale", grid.row_scales},
                {"offset", std::vector<double>(grid.row_scales.size(), -(1 << (bits - 1)))},
                {"per_block_int_scale", integer_scales(grid)}});
  return entry;
}

// From entries by output and then by block, to lists with the axes of the file's weight.
template <class Number>
Json nested_like(const std::vector<Number>& entries, const MarkedModel::Layout& layout) {
  const int64_t outputs = layout.shape[layout.is_turned];
  const int64_t blocks = std::ssize(entries) / outputs;
  Json lists;
  for (int64_t entry = 0; entry < std::ssize(entries); ++entry) {
    Json number = entries[entry];
    for (size_t axis = 2; axis < layout.shape.size(); ++axis) number = Json::array({number});
    (layout.is_turned ? lists[entry % blocks][entry / blocks] : lists[entry / blocks][entry % blocks]) = number;
  }
  return lists;
}

Json second_version_entry(const std::string& name, const Grid& grid, bool is_parameter,
                          const MarkedModel::Layout& layout) {
  const bool has_sign = is_parameter && grid.is_signed();
  Json entry{{"name", name}, {"output_dtype", (grid.type.floats || has_sign ? "" : "u") + grid.type.text()}};
  const auto shaped = [&](const auto& entries) {
    return grid.block                        ? nested_like(entries, layout)
           : grid.axis == Grid::kWholeTensor ? Json(entries[0])
                                             : Json(entries);
  };
  if (grid.axis != Grid::kWholeTensor)
    entry["axis"] = grid.block ? !layout.is_turned : layout.is_turned ? 1 : grid.axis;
  if (grid.block) entry["block_size"] = grid.block;
  if (grid.scale_bits)
    entry.update(
        {{"per_block_int_scale", shaped(integer_scales(grid))}, {"per_channel_float_scale", shaped(grid.row_scales)}});
  else
    entry["y_scale"] = shaped(grid.scales);
  if (!has_sign && std::ranges::max(grid.zero_points) > 0)
    entry["y_zero_point"] = shaped(each_of<int64_t>(grid.zero_points, [](float zero, size_t) { return zero; }));
  return entry;
}

void flatten_into(const Json& json, std::vector<float>& numbers) {
  if (!json.is_array()) return numbers.push_back(json.get<float>());
  for (const Json& part : json) flatten_into(part, numbers);
}

// By output and then by block. With `is_turned`, the lists go by block first.
std::vector<float> flat_numbers(const Json& json, bool is_turned = false) {
  std::vector<float> numbers;
  flatten_into(json, numbers);
  if (numbers.empty()) fail("a list of numbers is empty");
  const size_t blocks = json.size();
  if (!is_turned || !json.is_array()) return numbers;
  return each_of<float>(numbers, [&](float, size_t entry) {
    return numbers[entry % blocks * (numbers.size() / blocks) + entry / blocks];
  });
}

void take_integer_scales(Grid& grid, const std::vector<float>& integers) {
  grid.row_scales = grid.scales;
  if (integers.size() % grid.row_scales.size()) fail("its integer scales do not fill its channels");
  const size_t blocks = integers.size() / grid.row_scales.size();
  grid.scales =
      each_of<float>(integers, [&](float integer, size_t entry) { return integer * grid.row_scales[entry / blocks]; });
  grid.zero_points.assign(integers.size(), grid.middle_code());
  for (const float integer : integers)
    if (integer != std::round(integer) || integer < 1 || integer > 128)
      fail("{} is no integer scale from 1 to 128", integer);
  grid.scale_bits =
      std::max<int>(grid.scale_bits, std::bit_width(static_cast<unsigned>(std::ranges::max(integers)) - 1));
}

std::optional<Grid> first_version_grid(const Json& entry) {
  const int bits = entry.at("bw");
  if (bits == kBiasBits) return std::nullopt;
  if (lower_case(entry.at("dtype").get<std::string>()) == "float")
    return Grid{NumberType::parse(fmt::format("float{}", bits))};
  if (std::ranges::max(flat_numbers(entry.value("zero_point_shift", Json(0)))) != 0)
    fail("planish lacks a zero_point_shift");
  Grid grid{.type = NumberType::parse(fmt::format("int{}", entry.value("compressed_bw", bits))),
            .is_symmetric = entry.at("is_sym"),
            .block = entry.value<int64_t>("block_size", 0),
            .scales = flat_numbers(entry.at("scale"))};
  if (grid.block || grid.scales.size() > 1 || entry.value("enc_type", "") == "PER_CHANNEL") grid.axis = 0;
  const std::vector<float> offsets = flat_numbers(entry.at("offset"));
  grid.is_strict = grid.is_symmetric && offsets[0] == 1 - grid.middle_code();
  grid.zero_points = each_of<float>(offsets, [&](float offset, size_t) { return grid.lowest_code() - offset; });
  grid.scale_bits = bits - grid.type.bits;
  if (entry.contains("per_block_int_scale")) take_integer_scales(grid, flat_numbers(entry["per_block_int_scale"]));
  return grid;
}

// Version 0.6.1 has a record for each channel.
Json as_first_version(const Json& records) {
  const Json& first = records.at(0);
  Json entry{{"bw", first.at("bitwidth")},
             {"dtype", first.value("dtype", "int")},
             {"is_sym", first.value("is_symmetric", Json()) == "True"}};
  for (const Json& record : records)
    for (const char* key : {"scale", "offset"})
      if (record.contains(key)) entry[key].push_back(record[key]);
  return entry;
}

std::optional<Grid> second_version_grid(const Json& entry) {
  const std::string type = entry.at("output_dtype");
  if (type == fmt::format("int{}", kBiasBits)) return std::nullopt;
  if (entry.value("y_scale", Json()).is_object()) fail("planish lacks scales that are quantized themselves");
  const bool is_unsigned = type.starts_with("uint");
  Grid grid{.type = NumberType::parse(type.substr(is_unsigned)), .block = entry.value<int64_t>("block_size", 0)};
  const bool is_turned = grid.block && (entry.value("axis", 1) == 0 || entry.value("axis", 1) == -2);
  const bool is_lpbq = entry.contains("per_block_int_scale");
  grid.scales =
      is_lpbq ? flat_numbers(entry.at("per_channel_float_scale")) : flat_numbers(entry.at("y_scale"), is_turned);
  if (grid.block || grid.scales.size() > 1) grid.axis = 0;
  grid.zero_points = flat_numbers(entry.value("y_zero_point", Json(0)), is_turned);
  if (grid.zero_points.size() == 1) grid.zero_points.assign(grid.scales.size(), float{grid.zero_points[0]});
  for (float& zero : grid.zero_points) zero += is_unsigned || grid.type.floats ? 0 : grid.middle_code();
  if (is_lpbq) take_integer_scales(grid, flat_numbers(entry["per_block_int_scale"], is_turned));
  grid.is_symmetric = true;  // so that is_signed() goes by the zero points alone
  grid.is_symmetric = grid.is_signed() || grid.type.floats;
  return grid;
}

// A grid's entries always go by output here, so those for another axis of a square weight would pass unnoticed.
void require_axis_of_outputs(const Json& entry, const Grid& grid, Simulation& simulation, const std::string& name) {
  const auto layout = simulation.model().layouts.find(name);
  if (grid.block || grid.axis == Grid::kWholeTensor || !entry.contains("axis") ||
      layout == simulation.model().layouts.end() || !simulation.find(name))
    return;
  const int64_t given = entry["axis"];
  const int64_t wanted = layout->second.is_turned ? 1 : simulation.at(name).channel_axis;
  if (given != wanted && given != wanted - std::ssize(layout->second.shape))
    fail("its scales go along axis {}, and its outputs along axis {}", given, wanted);
}

// Folding changes a weight and keeps its name.
void warn_of_unknown_norms(const std::map<std::string, Grid>& grids, const Outline& outline,
                           const std::string& origin) {
  const Wiring wiring(outline);
  const auto has_grid = [&](const Step& step) {
    return step.parameters.contains("weight") && grids.contains(step.parameters.at("weight"));
  };
  for (const Step& step : outline.steps) {
    if (step.type != "BatchNormalization" || step.inputs.empty() || has_grid(step) || grids.contains(step.inputs[0]))
      continue;
    if (const Step* maker = wiring.maker(step.inputs[0]); maker && has_grid(*maker))
      return warn(fmt::format(
          "{} says nothing of the batch norm {}. If that was folded, these grids suit only the model that was "
          "exported with them",
          origin, printable(step.name)));
  }
}

}  // namespace

std::string encodings_text(Simulation& simulation, const MarkedModel& exported, std::string_view version) {
  const bool is_first = version == "1.0.0";
  if (!is_first && version != "2.0.0")
    fail<UsageError>("planish writes encodings of version 1.0.0 or 2.0.0, not '{}'.", printable(version));
  std::set<std::string> known(exported.outline.inputs.begin(), exported.outline.inputs.end());
  for (const Step& step : exported.outline.steps) known.insert(step.outputs.begin(), step.outputs.end());
  std::array<Json, 2> lists{Json::array(), Json::array()};
  int64_t left_out = 0;
  for (TensorQuantizer& one : simulation.quantizers()) {
    if (!one.is_enabled) continue;
    const Grid& grid = simulation.is_constant(one) ? simulation.grid_of(one) : one.grid;
    if (!grid.is_fitted())
      fail("the activation {} has no range yet. Compute the encodings first.", printable(one.name()));
    for (const std::string& name : one.tensors) {
      if (!known.contains(name) && !exported.constants.contains(name))
        fail("the exported model has lost the tensor {}, so its encoding cannot be written.", printable(name));
      const auto layout = exported.layouts.find(name);
      if (is_first)
        lists.at(one.is_parameter()).push_back(first_version_entry(name, grid));
      else if (!grid.type.has_scale())
        ++left_out;
      else
        lists[0].push_back(second_version_entry(
            name, grid, one.is_parameter(), layout == exported.layouts.end() ? MarkedModel::Layout{} : layout->second));
    }
  }
  if (left_out && lists[0].empty())
    fail<UsageError>("encodings of version 2.0.0 have no floats of 16 bits. Write the QDQ form, or 1.0.0 for float16.");
  if (left_out) warn(fmt::format("encodings of version 2.0.0 leave out the {} tensors in floats of 16 bits", left_out));
  Json file{{"version", version}, {"producer", {{"package", "planish"}}}};
  file.update(is_first ? Json{{"activation_encodings", lists[0]}, {"param_encodings", lists[1]}}
                       : Json{{"encodings", lists[0]}});
  return json_text(file, 1) + "\n";
}

std::map<std::string, Grid> parse_encodings(std::string_view text, const std::string& origin, Simulation& simulation) {
  const Json file = parse_json(text, origin);
  if (const std::string version = file.contains("version") ? json_text(file["version"]) : "";
      !version.empty() && !std::regex_match(version, std::regex(R"("?[012]\..{1,20})")))
    fail("{} is of the version {}, and planish reads 0.6.1 to 2.1.0. Export it in one of those.", origin,
         printable(version));
  std::map<std::string, Grid> grids;
  const auto add = [&](const std::string& name, const auto& read) {
    try {
      if (const std::optional<Grid> grid = read()) grids[name] = *grid;
    } catch (const std::exception& error) {
      fail("cannot read the encoding of {} in {}: {}. Export the encodings again.", printable(name), origin,
           cause_of(error));
    }
  };
  for (const auto& list : file.items()) {
    const std::string& key = list.key();
    if (!lower_case(key).ends_with("encodings")) continue;
    if ((key != "encodings" && key != "activation_encodings" && key != "param_encodings") || !file[key].is_structured())
      fail("{} in {} is no list of encodings that planish knows. Export the encodings again.", printable(key), origin);
    for (const auto& item : file[key].items()) {
      const Json& entry = item.value();
      if (file[key].is_object())
        add(item.key(), [&] { return first_version_grid(as_first_version(entry)); });
      else if (entry.contains("name") && entry["name"].is_string())
        add(entry["name"], [&] {
          const std::optional<Grid> grid = key == "encodings" ? second_version_grid(entry) : first_version_grid(entry);
          if (grid) require_axis_of_outputs(entry, *grid, simulation, entry["name"]);
          return grid;
        });
      else
        fail("an encoding in {} has no name. Export the encodings again.", origin);
    }
  }
  if (grids.empty()) fail("{} holds no encodings. Give the .encodings file that was exported with the model.", origin);
  warn_of_unknown_norms(grids, simulation.model().outline, origin);
  return grids;
}

}  // namespace planish::sim
