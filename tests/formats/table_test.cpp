#include "formats/table.h"

#include "support/testing.h"

namespace planish {
namespace {

Table table_of(std::string_view text) { return Table(TemporaryFolder().write("a.csv", text)); }

TEST(Table, ReadsWhatPeopleSave) {
  for (const char* text :
       {"name,Label\n\"a, b\",1.5\nc,2\n", "\xef\xbb\xbfname;Label\r\na, b;1,5\r\n;\r\nc;2",
        "name\tLabel\na, b\t1.5\nc\t2\n\n", "My data,\n\nname,Label,\n\"a, b\", 1.5,\nc,2,\n",
        "sep=;\nname;Label\na, b;1.5\nc;2\n", "\"name\"\t\"Label\"\n\"a, b\"\t\"1.5\"\n\"c\"\t\"2\"\n"}) {
    const Table table = table_of(text);
    ASSERT_EQ(table.size(), 2) << text;
    EXPECT_EQ(table.text(0, 0), "a, b") << text;
    EXPECT_EQ(table.number(0, table.label_column().value()), 1.5) << text;
  }
}

TEST(Table, QuotationMarksInTabSeparatedTextStay) {
  const Table table = table_of("text\tlabel\n\"No, he said\t0\n\"Yes\"\t1\nsee \"this\"\t1\n\"a \"\"b\"\"\"\t0\n");
  EXPECT_EQ(table.text(0, 0), "\"No, he said");
  EXPECT_EQ(table.text(1, 0), "\"Yes\"");
  EXPECT_EQ(table.text(2, 0), "see \"this\"");
  EXPECT_EQ(table.text(3, 0), "a \"b\"");
}

TEST(Table, ASingleColumnIsQuotedAsItsExtensionSays) {
  const Table table = table_of("text\n\"a, b\"\n\"c\nd\"\ne\n");
  ASSERT_EQ(table.size(), 3);
  EXPECT_EQ(table.text(0, 0), "a, b");
  EXPECT_EQ(table.text(1, 0), "c\nd");
  EXPECT_EQ(Table(TemporaryFolder().write("a.tsv", "text\n\"Yes\"\n")).text(0, 0), "\"Yes\"");
}

TEST(Table, NamesTheLineThatIsWrong) {
  EXPECT_THAT(error_of([] { table_of("a,b\n\"x\ny\",2\n3,4\n5,6,7\n8,9\n"); }), HasSubstr("line 5 of"));
  EXPECT_THAT(error_of([] { table_of("a,b\n\n1,\"1,234\"\n").number(0, 1); }),
              AllOf(HasSubstr("line 3"), HasSubstr("'1,234'")));
  EXPECT_THAT(error_of([] { table_of("a;b\n1,5;1.234\n").number(0, 1); }), HasSubstr("'1.234'"));
  EXPECT_THAT(error_of([] { table_of("1,2\n3,4\n"); }), HasSubstr("Name the columns"));
  EXPECT_THAT(error_of([] { table_of(""); }), HasSubstr("no rows"));
}

}  // namespace
}  // namespace planish
