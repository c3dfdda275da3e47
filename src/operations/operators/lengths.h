#pragma once

#include "operations/definition.h"

namespace planish::ops {

/// The i32 inputs that a HostStep reads, such as lengths and tables, each checked as it is read.
class HostLists {
 public:
  /// One of them. It stays valid in copies of the HostLists.
  struct List {
    int index = -1;
    explicit operator bool() const { return index >= 0; }
  };

  class Reader {
   public:
    Reader(const std::vector<std::string>& labels, Views in) : labels_(labels), in_(in) {}
    int64_t operator()(List list, int64_t at, int64_t lowest, int64_t highest) const {
      const int64_t value = in_[list.index].as<int32_t>()[at];
      return value >= lowest && value <= highest ? value : within(label(list), value, lowest, highest);
    }
    const std::string& label(List list) const { return labels_[list.index]; }

   private:
    const std::vector<std::string>& labels_;
    Views in_;
  };

  explicit HostLists(const Call& call) : call_(call) {}

  List add(const Operand& list) {
    const Term held =
        list.dtype() == DType::u32 ? list.held().apply(BitCast{DType::i32}) : list.typed({DType::i32}).held();
    terms_.push_back(held);
    labels_.push_back(list.label);
    return {static_cast<int>(terms_.size()) - 1};
  }
  /// Nothing if this mode lacks that input.
  List add(std::string_view name, const Index& shape) {
    return call_.has(name) ? add(call_[name].shaped(shape)) : List();
  }

  /// Adds the step, which gives i64 tensors of those shapes.
  Terms plan(const std::vector<Index>& shapes, std::function<void(const Reader&, Views out)> body) const {
    Types results;
    for (const Index& shape : shapes) results.push_back(type_with(DType::i64, shape));
    return call_.on_host(terms_, results,
                         [labels = labels_, body = std::move(body)](Views in, Views out) { body({labels, in}, out); });
  }

 private:
  const Call& call_;
  Terms terms_;
  std::vector<std::string> labels_;
};

/// The length of a vector that has an entry for each sequence.
inline int64_t sequences_in(const Operand& list) { return list.shaped({kAny}).length(0); }

}  // namespace planish::ops
