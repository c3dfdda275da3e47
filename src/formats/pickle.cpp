#include "formats/pickle.h"

#include <unordered_map>

#include "base/strings.h"

namespace planish {
namespace {

// A checkpoint takes about 30 steps for each tensor.
constexpr int64_t kMaxPickleSteps = 5'000'000;
constexpr size_t kMaxGlobalLength = 256;
constexpr size_t kMaxCallArguments = 16;

// As Python's pickletools names them.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj,
  tuple1 = 0x85,
  tuple2,
  tuple3,
  newtrue,
  newfalse,
  long1,
  long4,
  short_binunicode,
  binunicode8,
  binbytes8,
  empty_set,
  additems,
  frozenset,
  stack_global = 0x93,
  memoize,
  frame,
  bytearray8,
};

class Unpickler {
 public:
  using Kind = Pickled::Kind;

  Unpickler(ByteReader& reader, bool (*may_call)(std::string_view), std::deque<Pickled>& objects)
      : reader_(reader), may_call_(may_call), objects_(objects) {}

  const Pickled& run() {
    for (int64_t steps = 0; steps < kMaxPickleSteps; ++steps) {
      const auto opcode = reader_.number<Opcode>();
      if (opcode == Opcode::stop) return top();
      step(opcode);
    }
    reader_.fail_corrupt(fmt::format("its pickle has more than {} steps", kMaxPickleSteps));
  }

 private:
  void require(bool is_sound) const {
    if (!is_sound) reader_.fail_corrupt("its pickle is malformed");
  }
  void push(Pickled object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }
  void push_integer(int64_t value) { push({Kind::integer, value}); }
  void push_text(std::string_view text) { push({.kind = Kind::text, .text = std::string(text)}); }
  void push_sequence(size_t count) { push({.kind = Kind::sequence, .items = pop(count)}); }

  Pickled& top() const {
    require(!stack_.empty());
    return *stack_.back();
  }

  std::vector<const Pickled*> pop(size_t count) {
    require(count <= stack_.size());
    std::vector<const Pickled*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  // Ends the innermost mark, and counts what lies above it.
  size_t marked() {
    require(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void add_items(size_t count, Kind container) {
    const std::vector<const Pickled*> items = pop(count);
    if (top().kind == Kind::call) return;  // an object whose contents do not matter
    require(top().kind == container && (container != Kind::dict || count % 2 == 0));
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void push_long(std::string_view bytes) {
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    if (bytes.size() > sizeof value) return push({});
    std::memcpy(&value, bytes.data(), bytes.size());
    push_integer(value);
  }

  std::string_view line() {
    const std::string_view text = reader_.take(reader_.rest().find('\n'));
    reader_.take(1);
    return text;
  }

  void push_global(std::string_view module, std::string_view name) {
    require(module.size() + name.size() < kMaxGlobalLength);
    push({.kind = Kind::global, .text = fmt::format("{}.{}", module == "__builtin__" ? "builtins" : module, name)});
  }

  void record_call() {
    const std::vector<const Pickled*> operands = pop(2);
    const std::string& callee = operands[0]->text;
    const std::vector<const Pickled*>& arguments = operands[1]->items;
    require(operands[0]->kind == Kind::global && operands[1]->kind == Kind::sequence);
    if (callee == "collections.OrderedDict") return push_ordered_dict(arguments);
    if (!may_call_(callee))
      fail(
          "{} is a pickle that calls {}, and planish runs no code from a checkpoint. If you trust the file, load it "
          "in Python and save its state_dict() alone.",
          reader_.file(), printable(callee));
    require(arguments.size() <= kMaxCallArguments);
    push({.kind = Kind::call, .text = callee, .items = arguments});
  }

  // Python 2 passed the items as a list of pairs.
  void push_ordered_dict(const std::vector<const Pickled*>& arguments) {
    Pickled dict{Kind::dict};
    for (size_t index = 0; !arguments.empty() && index < arguments[0]->items.size(); ++index) {
      const std::vector<const Pickled*>& pair = arguments[0]->items[index]->items;
      require(pair.size() == 2 && ++copied_pairs_ < kMaxPickleSteps);
      dict.items.insert(dict.items.end(), pair.begin(), pair.end());
    }
    push(std::move(dict));
  }

  void remember(size_t key) { memo_[key] = &top(); }
  void recall(size_t key) {
    require(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  void step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case stop:
        return;
      case proto:
        return void(reader_.take(1));
      case frame:
        return void(reader_.take(8));
      case mark:
        return marks_.push_back(stack_.size());
      case pop:
      case build:  // an object's attributes, such as a state dict's _metadata
        return void(this->pop(1));
      case pop_mark:
        return void(this->pop(marked()));
      case binfloat:
        reader_.take(8);
        [[fallthrough]];
      case none:
        return push({});
      case newtrue:
      case newfalse:
        return push_integer(opcode == newtrue ? 1 : 0);
      case binint:
        return push_integer(reader_.number<int32_t>());
      case binint1:
        return push_integer(reader_.number<uint8_t>());
      case binint2:
        return push_integer(reader_.number<uint16_t>());
      case long1:
        return push_long(reader_.counted<uint8_t>());
      case long4:
        return push_long(reader_.counted<uint32_t>());
      case short_binstring:
      case short_binbytes:
      case short_binunicode:
        return push_text(reader_.counted<uint8_t>());
      case binstring:
      case binbytes:
      case binunicode:
        return push_text(reader_.counted<uint32_t>());
      case binbytes8:
      case binunicode8:
      case bytearray8:
        return push_text(reader_.counted<uint64_t>());
      case empty_tuple:
      case empty_list:
      case empty_set:
        return push_sequence(0);
      case tuple1:
      case tuple2:
      case tuple3:
        return push_sequence(1 + static_cast<size_t>(opcode) - static_cast<size_t>(tuple1));
      case tuple:
      case frozenset:
        return push_sequence(marked());
      case empty_dict:
        return push({Kind::dict});
      case append:
        return add_items(1, Kind::sequence);
      case appends:
      case additems:
        return add_items(marked(), Kind::sequence);
      case setitem:
        return add_items(2, Kind::dict);
      case setitems:
        return add_items(marked(), Kind::dict);
      case binput:
        return remember(reader_.number<uint8_t>());
      case long_binput:
        return remember(reader_.number<uint32_t>());
      case memoize:
        return remember(memo_.size());
      case binget:
        return recall(reader_.number<uint8_t>());
      case long_binget:
        return recall(reader_.number<uint32_t>());
      case global: {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case stack_global: {
        const std::vector<const Pickled*> parts = this->pop(2);
        return push_global(parts[0]->text, parts[1]->text);
      }
      case reduce:
      case newobj:
        return record_call();
      case binpersid:
        return push({.kind = Kind::persistent, .items = this->pop(1)});
    }
    reader_.fail_corrupt(fmt::format("its pickle has the opcode {:#04x}, which torch.save does not write",
                                     static_cast<uint8_t>(opcode)));
  }

  ByteReader& reader_;
  bool (*may_call_)(std::string_view);
  std::deque<Pickled>& objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, Pickled*> memo_;
  int64_t copied_pairs_ = 0;
};

}  // namespace

const Pickled* Pickled::find(std::string_view key) const {
  for (size_t index = 0; kind == Kind::dict && index < items.size(); index += 2)
    if (items[index]->text == key) return items[index + 1];
  return nullptr;
}

Pickle::Pickle(ByteReader& reader, bool (*may_call)(std::string_view))
    : root_(&Unpickler(reader, may_call, objects_).run()) {}

}  // namespace planish
