// Samples from tables of numbers, and from text for models that take tokens.

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/plain_text.h"
#include "base/progress.h"
#include "base/strings.h"
#include "calib/sample_files.h"
#include "formats/table.h"

namespace planish {
namespace {

// Of a line that is cut into samples: a few hundred tokens, which any encoder can take.
constexpr size_t kLongestLineBytes = 500;

bool takes_tokens(const Graph& model) { return std::ranges::count(model.inputs(), "input_ids", &Value::name) > 0; }

bool embeds_texts(const Graph& model) {
  const auto gives = [&](const char* name) { return std::ranges::count(model.outputs(), name, &Output::name) > 0; };
  return gives("sentence_embedding") || (gives("last_hidden_state") && !gives("logits"));
}

Batch text_batch(const Tokenizer& tokenizer, std::string_view first, std::optional<std::string_view> second,
                 const Graph& model) {
  const Shape& shape = (*std::ranges::find(model.inputs(), "input_ids", &Value::name))->shape();
  const std::optional<int64_t> fixed = shape.empty() ? std::nullopt : shape.back().known();
  const std::optional<int64_t> longest = fixed ? fixed : tokenizer.longest_input();
  if (!second || !embeds_texts(model)) return token_batch(tokenizer.encode_texts(first, second, longest), model);
  Batch batch = token_batch(tokenizer.encode_texts(first, std::nullopt, longest), model);
  for (const auto& [name, tensor] : token_batch(tokenizer.encode_texts(*second, std::nullopt, longest), model))
    batch[kSecondTextKey + name] = tensor;
  return batch;
}

// All but the label and those that only number the rows.
std::vector<size_t> input_columns(const Table& table) {
  const std::optional<size_t> label = table.label_column();
  std::vector<size_t> columns;
  for (size_t column = 0; column < table.header().size(); ++column) {
    const std::string name = lower_case(table.header()[column]);
    if (column != label && !name.empty() && name != "id" && name != "idx" && name != "index") columns.push_back(column);
  }
  return columns;
}

std::vector<size_t> text_columns(const Table& table) {
  constexpr std::array<std::array<const char*, 2>, 5> kPairs{{{"sentence1", "sentence2"},
                                                              {"text", "text_pair"},
                                                              {"premise", "hypothesis"},
                                                              {"question", "sentence"},
                                                              {"question1", "question2"}}};
  for (const auto& [first, second] : kPairs)
    if (table.column({first}) && table.column({second})) return {*table.column({first}), *table.column({second})};
  if (const std::optional<size_t> column = table.column({"text", "sentence"})) return {*column};
  if (input_columns(table).size() == 1) return input_columns(table);
  fail("{} has the columns {}. Call the text's column text, or a pair's sentence1 and sentence2.", table.name(),
       fmt::join(table.header(), ", "));
}

std::function<Batch(int64_t)> text_rows(const std::shared_ptr<const Table>& table, const Graph& model,
                                        const Tokenizer& tokenizer) {
  return [table, &model, tokenizer, columns = text_columns(*table)](int64_t row) {
    const auto second =
        columns.size() > 1 ? std::optional<std::string_view>(table->text(row, columns[1])) : std::nullopt;
    try {
      return text_batch(tokenizer, table->text(row, columns[0]), second, model);
    } catch (const Error& error) {
      fail("{}: {}", table->place(row), error.what());
    }
  };
}

// Each input has a column of its name, or else the one input takes all columns in order.
std::function<Batch(int64_t)> number_rows(const std::shared_ptr<const Table>& table, const Graph& model) {
  struct Feed {
    const Value* input;
    std::vector<size_t> columns;
    std::vector<int64_t> shape;
  };
  std::vector<Feed> feeds;
  for (const Value* input : model.inputs()) {
    Feed& feed = feeds.emplace_back(Feed{input});
    if (model.inputs().size() == 1)
      feed.columns = input_columns(*table);
    else if (const std::optional<size_t> own = table->column({input->name}))
      feed.columns = {*own};
    else
      fail("{} has no column for the input '{}'. Add one of that name.", table->name(), input->name);
    for (const Dim& dim : input->shape()) feed.shape.push_back(dim.known().value_or(1));
    if (feed.shape.empty() || (feed.shape.size() == 1 && feed.columns.size() > 1))
      feed.shape.insert(feed.shape.begin(), 1);
    feed.shape[0] = 1;
    if (feed.shape.size() > 1 && !input->shape().back().known()) feed.shape.back() = std::ssize(feed.columns);
    if (element_count(feed.shape) != std::ssize(feed.columns))
      fail("{} has {} columns of numbers for the input '{}', which is {}. Keep only its features and one called label.",
           table->name(), feed.columns.size(), input->name, input->type.text());
    // The model does not name its features, so only the user can tell if their order is right.
    if (feed.columns.size() > 1)
      note(fmt::format("The input '{}' takes the columns from {} to {} in the order of the file", input->name,
                       table->header()[feed.columns.front()], table->header()[feed.columns.back()]));
  }
  return [table, feeds](int64_t row) {
    Batch batch;
    for (const auto& [input, columns, shape] : feeds) {
      std::vector<double> numbers;
      numbers.reserve(columns.size());
      for (const size_t column : columns) numbers.push_back(table->number(row, column));
      const Tensor tensor = converted(make_tensor(DType::f64, shape, numbers), input->type.dtype);
      if (!is_float(tensor.dtype()) && !std::ranges::equal(converted(tensor, DType::f64).values<double>(), numbers))
        fail("{} does not fit the input '{}', which is {}.", table->place(row), input->name, input->type.text());
      batch[input->name] = tensor;
    }
    return batch;
  };
}

}  // namespace

Batch token_batch(const EncodedText& text, const Graph& model) {
  const int64_t count = std::ssize(text.ids);
  Batch batch;
  for (const Value* input : model.inputs()) {
    const int64_t length = input->shape().empty() ? count : input->shape().back().known().value_or(count);
    if (length < count) fail("it has {} tokens and the model takes {}. Shorten it.", count, length);
    if (length > count && !std::ranges::count(model.inputs(), "attention_mask", &Value::name))
      fail("it has {} tokens, and the model takes {} and no attention_mask. Give an .npz file.", count, length);
    std::vector<int64_t> values(count, 1);
    if (input->name == "input_ids")
      std::ranges::copy(text.ids, values.begin());
    else if (input->name == "token_type_ids")
      std::ranges::copy(text.type_ids, values.begin());
    else if (input->name != "attention_mask")
      fail("text gives nothing for the model's input '{}'. Give an .npz file with all inputs.", input->name);
    values.resize(length);
    batch[input->name] = converted(make_tensor(DType::i64, {1, length}, values), input->type.dtype);
  }
  return batch;
}

BatchList list_table(const Path& path, const Graph& model, const std::function<const Tokenizer&()>& tokenizer) {
  const auto table = std::make_shared<const Table>(path);
  BatchList list{.count = table->size()};
  std::vector<double> labels;
  try {
    const std::optional<size_t> column = table->label_column();
    const auto is_fed = [&](const Value* input) { return table->column({input->name}) == column; };
    if (column && (model.inputs().size() == 1 || std::ranges::none_of(model.inputs(), is_fed)))
      for (int64_t row = 0; row < table->size(); ++row) labels.push_back(table->number(row, *column));
  } catch (const Error& error) {
    list.label_fault = error.what();
    labels.clear();
  }
  list.at = [labels, inputs = takes_tokens(model) ? text_rows(table, model, tokenizer())
                                                  : number_rows(table, model)](int64_t row) {
    Batch batch = inputs(row);
    if (!labels.empty()) batch[kLabelsKey] = make_tensor<double>(DType::f64, {1}, {labels[row]});
    return batch;
  };
  return list;
}

BatchList list_lines(const TextData& data, const Graph& model, const Tokenizer& tokenizer) {
  if (!takes_tokens(model)) fail("{} is text, but the model has no input_ids. Give an .npz file.", data.name);
  std::vector<Document> lines;
  const auto add_lines = [&](std::string_view rest) {
    while (!rest.empty()) {
      size_t end = std::min(rest.substr(0, kLongestLineBytes).find('\n'), rest.size());
      if (end > kLongestLineBytes) end = std::min(rest.rfind(' ', kLongestLineBytes), kLongestLineBytes);
      while (end > 0 && end < rest.size() && is_continuation_byte(rest[end])) --end;
      if (!trimmed(rest.substr(0, end)).empty()) lines.push_back({.text = std::string(trimmed(rest.substr(0, end)))});
      rest.remove_prefix(std::max<size_t>(end, 1));
    }
  };
  for (const Document& document : data.documents) {
    if (document.label || document.second_text)
      lines.push_back(document);
    else
      add_lines(document.text);
    for (const ChatMessage& message : document.messages) add_lines(message.content);
  }
  const int64_t count = std::ssize(lines);
  return {.count = count,
          .at =
              [lines = std::move(lines), &model, tokenizer, name = data.name,
               has_labels = data.label_fault.empty()](int64_t index) {
                try {
                  const Document& line = lines[index];
                  Batch batch = text_batch(tokenizer, line.text, line.second_text, model);
                  if (has_labels && line.label) batch[kLabelsKey] = make_tensor<double>(DType::f64, {1}, {*line.label});
                  return batch;
                } catch (const Error& error) {
                  fail("a line of {}: {}", name, error.what());
                }
              },
          .label_fault = data.label_fault};
}

}  // namespace planish
