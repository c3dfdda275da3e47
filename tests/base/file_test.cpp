#include "base/file.h"

#include <sys/stat.h>

#include <optional>
#include <thread>

#include "base/file_lock.h"
#include "base/partial_file.h"
#include "support/file_size_limit.h"
#include "support/testing.h"

namespace planish {
namespace {

class Files : public ::testing::Test {
 protected:
  std::string contents() const { return read_file(path, 1 << 20); }
  int64_t file_count() const { return std::distance(std::filesystem::directory_iterator(folder.path()), {}); }

  TemporaryFolder folder;
  Path path = folder.path() / "out";
};

TEST_F(Files, AnOutputReplacesTheOldFileOnlyOnCommit) {
  write_file(path, "old");
  OutputFile file(path);
  file.append("head body");
  file.write_at(0, "HEAD", 4);
  file.append("!");
  EXPECT_EQ(read_file(file.pending_path(), 100), "HEAD body!");
  EXPECT_EQ(contents(), "old");
  file.commit();
  EXPECT_EQ(contents(), "HEAD body!");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, AFullDiskKeepsTheOldFileAndLeavesNoOther) {
  write_file(path, "old");
  EXPECT_THAT(error_of([&] { OutputFile(path).require_space(UINT64_MAX); }), HasSubstr("the disk has"));
  const FileSizeLimit limit(50'000);
  EXPECT_THAT(error_of([&] { write_file(path, std::string(100'000, 'x')); }),
              AllOf(HasSubstr(path.string()), HasSubstr("Free some space")));
  EXPECT_EQ(contents(), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, AnInterruptedOutputLeavesNothing) {
  request_interrupt();
  EXPECT_THROW(write_file(path, "new"), Interrupted);
  EXPECT_FALSE(interrupt_requested());
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Files, ABadOutputPathFailsBeforeTheWork) {
  for (const Path& bad :
       {folder.path(), path / "missing/out", path / "", Path(), folder.path() / std::string(300, 'x')})
    EXPECT_THAT(error_of([&] { const OutputFile file(bad); }), HasSubstr("cannot write")) << bad;
}

TEST_F(Files, ReadingHasALimit) {
  EXPECT_THAT(error_of([&] { contents(); }), HasSubstr("cannot open " + path.string()));
  write_file(path, "12345");
  EXPECT_EQ(read_file(path, 5), "12345");
  EXPECT_THAT(error_of([&] { read_file(path, 4); }), HasSubstr("limit of 4 bytes"));
  EXPECT_THAT(error_of([&] { read_file("/dev/zero", 1000); }), HasSubstr("limit of 1.00 kB"));
  EXPECT_THAT(error_of([&] { read_file(folder.path(), 1 << 20); }), HasSubstr("cannot read"));
}

TEST_F(Files, OnlyRegularFilesAreMapped) {
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { const MappedFile file(path); }), HasSubstr("not a regular file"));
  EXPECT_TRUE(MappedFile(folder.write("empty", "")).bytes().empty());
}

TEST_F(Files, ReleasingPagesLosesNothing) {
  const MappedFile file(folder.write("in", std::string(100'000, 'x')));
  const std::string heap(1 << 20, 'y');
  release_mapped(file.bytes().data() + 5, 90'000);
  release_mapped(heap.data(), heap.size());
  EXPECT_EQ(std::ranges::count(file.bytes(), std::byte{'x'}), 100'000);
  EXPECT_EQ(std::ranges::count(heap, 'y'), heap.size());
}

TEST_F(Files, ContainedNamesStayInTheirFolder) {
  for (const char* name : {"a", "a/b", "..a", "a..b/.c"}) EXPECT_TRUE(is_contained_name(name)) << name;
  for (const char* name : {"", ".", "..", "/a", "a/", "a/../b", "a//b"}) EXPECT_FALSE(is_contained_name(name)) << name;
}

TEST_F(Files, APartialFileGoesOnWhereItStopped) {
  const Path partial = folder.path() / "partial";
  EXPECT_EQ(PartialFile(partial).size(), 0);
  EXPECT_EQ(file_count(), 0);
  PartialFile(partial).append("one ");
  PartialFile file(partial);
  file.append("two");
  file.commit(path);
  EXPECT_EQ(contents(), "one two");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, ALockIsExclusiveAndItsWaitCanBeInterrupted) {
  std::optional<FileLock> first(std::in_place, path, "");
  request_interrupt();
  EXPECT_THROW(FileLock(path, ""), Interrupted);
  std::thread waiter([&] {
    const FileLock second(path, "");
    EXPECT_EQ(read_file(folder.path() / "guarded", 100), "written under the first lock");
  });
  folder.write("guarded", "written under the first lock");
  first.reset();
  waiter.join();
}

}  // namespace
}  // namespace planish
