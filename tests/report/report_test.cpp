#include "report/report.h"

#include <cmath>

#include "support/testing.h"

// What only other commands call. tests/python/test_report.py covers the rest through `planish report`.

namespace planish {
namespace {

TEST(ResultFiles, AreToldApartWithAndWithoutAHeader) {
  for (const std::string age : {"unversioned", "v1"}) {
    const std::string start = "tests/report/stored/" + age;
    EXPECT_EQ(result_kind(read_result_file(start + "-bench.json")), ResultKind::bench);
    EXPECT_EQ(result_kind(read_result_file(start + "-eval.json")), ResultKind::eval);
    EXPECT_EQ(result_kind(read_result_file(start + "-quantize.json")), ResultKind::quantize);
  }
}

TEST(ResultFiles, OfAnotherKindAreRefused) {
  const ResultFile file = read_result_file("tests/report/stored/v1-eval.json");
  EXPECT_NO_THROW(require_result_kind(file, ResultKind::eval));
  EXPECT_THAT(error_of([&] { require_result_kind(file, ResultKind::bench); }),
              HasSubstr("v1-eval.json holds results of eval, not of bench"));
}

TEST(ResultsInMemory, MayHoldWhatNoJsonFileCan) {
  const Json result{{"model", "caf\xe9"}, {"throughput", 5}, {"kl", NAN}, {"load_ms", INFINITY}};
  const ReportSummary summary = summarize_results({{"this run", {{"results", Json::array({result})}}}});
  EXPECT_EQ(summary.conclusion.at(0), "Throughput: 5.00 samples/s. caf\uFFFD.");
  EXPECT_THAT(summary.warnings, ElementsAre(HasSubstr("out of range in kl and load_ms")));
}

TEST(ReportFolder, IsCheckedWithoutATrace) {
  const TemporaryFolder folder;
  check_report_folder(folder.path() / "new/deeper/");
  check_report_folder(folder.path());
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));

  const Path file = folder.write("file", "kept");
  EXPECT_THAT(error_of([&] { check_report_folder(file / "below"); }), HasSubstr("cannot make the folder"));
  const Path planned = folder.path() / "out/size.svg";
  EXPECT_THAT(error_of([&] { check_report_folder(folder.path() / "out", {planned}); }), HasSubstr("would replace"));
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "out"));
}

}  // namespace
}  // namespace planish
