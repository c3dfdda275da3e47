#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

// Params and their enums know their own names, from which the Python classes and the reference page are made.
// Nothing here is for users.

namespace planish::ops::detail {

struct Names {
  std::string_view type;
  /// As the source lists them.
  std::string_view members;
  bool is_shared = false;
};

}  // namespace planish::ops::detail

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PLANISH_SHARED_ENUM(Type, ...) \
  enum Type : int32_t { __VA_ARGS__ }; \
  constexpr detail::Names names_of(Type) { return {#Type, #__VA_ARGS__, true}; }

#define PLANISH_ENUM(Type, ...)        \
  enum Type : int32_t { __VA_ARGS__ }; \
  friend constexpr detail::Names names_of(Type) { return {#Type, #__VA_ARGS__}; }

#define PLANISH_FIELDS(Type, ...)                 \
  auto fields() { return std::tie(__VA_ARGS__); } \
  friend constexpr detail::Names names_of(const Type&) { return {#Type, #__VA_ARGS__}; }
// NOLINTEND(bugprone-macro-parentheses)
