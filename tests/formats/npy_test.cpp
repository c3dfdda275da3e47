#include "formats/npy.h"

#include <zip.h>

#include "base/tensor.h"
#include "support/file_size_limit.h"
#include "support/testing.h"

namespace planish {
namespace {

using namespace std::string_literals;

std::string npy_file(const std::string& descr, const char* fortran, const char* shape, const std::string& data) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }} \n", descr, fortran, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string zip_member(const Path& path, const char* name) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open(path.c_str(), ZIP_CHECKCONS, nullptr),
                                                               zip_discard);
  PLANISH_CHECK(archive);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen(archive.get(), name, 0), zip_fclose);
  PLANISH_CHECK(member);
  std::string contents(1 << 12, '\0');
  contents.resize(zip_fread(member.get(), contents.data(), contents.size()));
  return contents;
}

template <class T>
std::vector<T> elements(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

class Npy : public ::testing::Test {
 protected:
  Tensor read(const std::string& contents) const { return read_npy(folder.write("x.npy", contents)); }
  std::string refusal(const std::string& contents) const {
    return error_of([&] { read(contents); });
  }

  TemporaryFolder folder;
  Path archive = folder.path() / "out.npz";
};

TEST_F(Npy, HonoursByteOrderAndAxisOrder) {
  EXPECT_THAT(elements<int16_t>(read(npy_file("'<i2'", "False", "(2,)", "\1\0\0\1"s))), ElementsAre(1, 256));
  EXPECT_THAT(elements<int16_t>(read(npy_file("'>i2'", "False", "(2L,)", "\1\0\0\1"s))), ElementsAre(256, 1));
  const Tensor cube = read(npy_file("'|u1'", "True", "(2, 3, 2)", "agciekbhdjfl"));
  EXPECT_THAT(cube.shape(), ElementsAre(2, 3, 2));
  EXPECT_THAT(elements<char>(cube), ::testing::ElementsAreArray("abcdefghijkl"s));
}

TEST_F(Npy, RefusesWhatItCannotHold) {
  EXPECT_THAT(refusal(npy_file("'|O'", "False", "(1,)", "pickle")), AllOf(HasSubstr("x.npy"), HasSubstr("'|O'")));
  EXPECT_THAT(refusal(npy_file("'<c8'", "False", "()", "12345678")), HasSubstr("'<c8'"));
  EXPECT_THAT(refusal(npy_file("[('a', '<i4')]", "False", "()", "1234")), HasSubstr("records"));
  EXPECT_THAT(refusal(npy_file("'|u1'", "False", "(-1,)", "")), HasSubstr("corrupt"));
  EXPECT_THAT(refusal(npy_file("'|u1'", "False", "(4294967296, 4294967296)", "")), HasSubstr("too large"));
  EXPECT_THAT(refusal(npy_file("'|u1'", "False", "(1,)", "ab")), HasSubstr("follow the array"));
  EXPECT_THAT(refusal("PK\3\4"), HasSubstr(".npz"));
  const std::string whole = npy_file("'<i2'", "False", "(2,)", "1234");
  for (size_t length = 6; length < whole.size(); ++length)
    EXPECT_THAT(refusal(whole.substr(0, length)), HasSubstr("cut short"));
}

TEST_F(Npy, AnArchiveHoldsItsTensors) {
  const Tensor matrix = make_tensor<float>(DType::f32, {2, 2}, {1, 2, 3, -4});
  write_npz(archive, {{"é/matrix", matrix},
                      {"bf16", converted(matrix, DType::bf16)},
                      {"scalar", make_tensor<int64_t>(DType::i64, {}, {7})},
                      {"empty", Tensor()}});
  EXPECT_THAT(read(zip_member(archive, "é/matrix.npy")).shape(), ElementsAre(2, 2));
  EXPECT_THAT(elements<float>(read(zip_member(archive, "bf16.npy"))), ElementsAre(1, 2, 3, -4));
  EXPECT_THAT(elements<int64_t>(read(zip_member(archive, "scalar.npy"))), ElementsAre(7));
  EXPECT_THAT(zip_member(archive, "empty.npy"), HasSubstr("'shape': (0,), }"));
}

TEST_F(Npy, AFailedArchiveLeavesNothing) {
  const auto write = [&] { write_npz(archive, {{"x", Tensor(DType::f32, {100'000})}}); };
  request_interrupt();
  EXPECT_THROW(write(), Interrupted);
  const FileSizeLimit limit(50'000);
  EXPECT_THAT(error_of(write), AllOf(HasSubstr("out.npz"), HasSubstr("Free some space")));
  EXPECT_TRUE(is_empty(folder.path()));
}

}  // namespace
}  // namespace planish
