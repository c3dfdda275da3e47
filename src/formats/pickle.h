#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "formats/byte_reader.h"

namespace planish {

/// What a pickle describes. Nothing is imported or called: a call is only written down.
struct Pickled {
  enum class Kind : uint8_t {
    other,       ///< None, a float or a huge integer
    integer,     ///< or a bool
    text,        ///< or bytes
    sequence,    ///< a tuple, a list or a set
    dict,        ///< `items` holds keys and values in turn
    global,      ///< `text` is "module.name"
    call,        ///< of the global `text`, with `items` as arguments
    persistent,  ///< `items` holds its id
  };

  Kind kind = Kind::other;
  int64_t integer = 0;
  std::string text;
  /// They may form cycles.
  std::vector<const Pickled*> items;

  /// The value of a dict under that key, or null.
  const Pickled* find(std::string_view key) const;
};

/// A pickle of protocol 2 to 5.
class Pickle {
 public:
  /// Reads to the pickle's end. Throws if it would call anything but an OrderedDict or what `may_call` accepts.
  Pickle(ByteReader& reader, bool (*may_call)(std::string_view global));
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }
  const std::deque<Pickled>& objects() const { return objects_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace planish
