#include "convert/onnx/import.h"
#include "support/testing.h"

namespace planish {
namespace {

TEST(OnnxOperators, TheManualListsThemAll) {
  std::map<char, std::string> rows;
  for (const std::string& name : onnx_operators()) rows[name[0]] += (rows[name[0]].empty() ? "" : ", ") + name;
  std::string table = "| | Operators |\n|---|---|\n";
  for (const auto& [letter, names] : rows) table += fmt::format("| {} | {} |\n", letter, names);
  EXPECT_TRUE(read_file("docs/onnx.md", 1'000'000).ends_with(table)) << "docs/onnx.md must end with:\n" << table;
}

}  // namespace
}  // namespace planish
