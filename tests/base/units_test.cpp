#include "base/units.h"

#include "support/testing.h"

namespace planish {
namespace {

TEST(Units, SizesKeepThreeDigits) {
  EXPECT_EQ(bytes_text(999), "999 bytes");
  EXPECT_EQ(bytes_text(9'999), "10.0 kB");
  EXPECT_EQ(bytes_text(999'600), "1.00 MB");
  EXPECT_EQ(bytes_text(269'060'552), "269 MB");
  EXPECT_EQ(bytes_text(UINT64_MAX), "18.4 EB");
}

TEST(Units, DurationsNeverShowSixty) {
  EXPECT_EQ(duration_text(4.24), "4.2 s");
  EXPECT_EQ(duration_text(59.6), "1 min 0 s");
  EXPECT_EQ(duration_text(3599.6), "1 h 0 min");
}

TEST(Units, SizesAreReadAsUsersWriteThem) {
  EXPECT_EQ(parse_bytes("80MB"), 80'000'000);
  EXPECT_EQ(parse_bytes("80 mb"), 80'000'000);
  EXPECT_EQ(parse_bytes("1.5GiB"), 3ULL << 29);
  EXPECT_EQ(parse_bytes("1e6"), 1'000'000);
  for (const char* text : {"", "MB", "0", "-1MB", "nan", "inf", "1e30", "1,5GB", "80MBs"})
    EXPECT_THROW(parse_bytes(text), UsageError) << text;
}

}  // namespace
}  // namespace planish
