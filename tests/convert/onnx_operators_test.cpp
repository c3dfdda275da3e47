#include "convert/onnx/import.h"
#include "support/testing.h"

namespace planish {
namespace {

TEST(OnnxOperators, TheManualListsThemAll) {
  std::map<std::string, std::string> rows;
  for (const std::string& name : onnx_operators()) {
    const size_t dot = name.rfind('.');
    std::string& row = rows[name.substr(0, dot == std::string::npos ? 1 : dot)];
    row += (row.empty() ? "" : ", ") + name.substr(dot + 1);
  }
  std::string table = "| | Operators |\n|---|---|\n";
  for (const auto& [letter, names] : rows) table += fmt::format("| {} | {} |\n", letter, names);
  EXPECT_TRUE(read_file("docs/onnx.md", 1'000'000).ends_with(table)) << "docs/onnx.md must end with:\n" << table;
}

}  // namespace
}  // namespace planish
