#include "serve/tool_calls.h"

#include "support/testing.h"
#include "support/tokenizers.h"

namespace planish::serve {
namespace {

struct ToolCallsTest : testing::Test {
  ToolFormat format{byte_tokenizer({},
                                   "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls "
                                   "or [] %}<call>\n{{ c.function | tojson }}\n</call>{% endfor %}</s>{% endfor %}")};
  std::vector<Tool> tools{{"add", OrderedJson::parse(R"({"properties": {"x": {"type": "integer"}}})"), true}};
  std::string call = "<call>\n{\"name\": \"add\", \"arguments\": {\"x\": 1}}\n</call>";
};

TEST_F(ToolCallsTest, CallsAreTakenOutOfTheText) {
  const ParsedReply reply = format.parse("Let me see.\n" + call + "\n" + call + " Done.\n", tools);
  EXPECT_EQ(reply.content, "Let me see. Done.");
  ASSERT_EQ(reply.calls.size(), 2);
  EXPECT_EQ(reply.calls[1].name + reply.calls[1].arguments, R"(add{"x":1})");
}

TEST_F(ToolCallsTest, WhatIsNoCallStaysText) {
  for (const std::string& text : {call.substr(0, 30), call.substr(6), std::string("a <call> b "),
                                  std::string(R"(<call>{"name": "other", "arguments": {}}</call>)")}) {
    EXPECT_EQ(format.parse(text, tools).content, text);
    EXPECT_TRUE(format.parse(text, tools).calls.empty());
  }
}

TEST_F(ToolCallsTest, AStreamHoldsBackOnlyWhatMayBeACall) {
  const std::string text = "1 <c 2 \n" + call;
  size_t known = 0;
  for (size_t length = 0; length <= text.size(); ++length) known = format.content_length(text.substr(0, length), known);
  EXPECT_EQ(text.substr(0, known), format.parse(text, tools).content);
}

TEST_F(ToolCallsTest, AStrictCallIsEnforcedOnceItHasBegun) {
  Grammar grammar;
  const Grammar::Language language = format.text_or(grammar, format.calls_language(grammar, tools, false));
  for (const std::string& text : {std::string("any <cal text <"), "<<c" + call})
    EXPECT_TRUE(grammar.matches(language, text));
  for (const std::string& text : {std::string("<<call> no"), call + "\n" + call})
    EXPECT_FALSE(grammar.matches(language, text));
}

}  // namespace
}  // namespace planish::serve
