#include <rapidcheck.h>

#include "support/testing.h"
#include "text/jinja/template.h"
#include "text/tiny_tokenizers.h"

namespace planish {
namespace {

std::vector<ChatMessage> one_message() { return {{"user", "a"}}; }

std::string rendered(const std::string& source) { return jinja::Template(source).render({}); }
std::string render_error(const std::string& source) {
  return error_of([&] { rendered(source); });
}

std::string times(int count, std::string_view text) {
  std::string result;
  for (int time = 0; time < count; ++time) result += text;
  return result;
}

TEST(ChatTemplate, PrefersTheFileToTheInlineTemplate) {
  const std::string config = R"({"chat_template": "inline"})";
  EXPECT_EQ(tokenizer_of(tiny_byte_level(), config).render_chat(one_message()), "inline");
  EXPECT_EQ(tokenizer_of(tiny_byte_level(), config, "file").render_chat(one_message()), "file");
}

TEST(ChatTemplate, ChoosesTheTemplateForToolsWhenThereAreSome) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level(), R"({"chat_template": [
    {"name": "default", "template": "plain"}, {"name": "tool_use", "template": "{{ tools | tojson }}"}]})");
  EXPECT_EQ(tokenizer.render_chat(one_message()), "plain");
  EXPECT_EQ(tokenizer.render_chat(one_message(), {.variables_json = R"({"tools": [{"z": "<é>", "a": 1.0}]})"}),
            R"([{"z": "<é>", "a": 1.0}])");
}

TEST(ChatTemplate, EmitsOneBos) {
  for (const Json& json : {tiny_byte_fallback(), tiny_byte_level()}) {
    const Tokenizer tokenizer = tokenizer_of(json, R"({"bos_token": "<s>"})", "{{ bos_token + messages[0].content }}");
    EXPECT_THAT(tokenizer.encode_chat(one_message()), ElementsAre(259, ::testing::Ne(259)));
  }
}

TEST(ChatTemplate, TakesRicherMessagesAsAVariable) {
  const Tokenizer tokenizer =
      tokenizer_of(tiny_byte_level(), "", "{{ messages[0].reasoning_content }} {{ add_generation_prompt }}");
  EXPECT_EQ(tokenizer.render_chat({}, {false, R"({"messages": [{"role": "assistant", "reasoning": "why"}]})"}),
            "why False");
  EXPECT_THAT(error_of([&] { tokenizer.render_chat({}, {true, "[]"}); }), HasSubstr("must be a JSON object"));
  EXPECT_THAT(error_of([&] { tokenizer.render_chat({}, {true, "{"}); }), HasSubstr("not valid JSON"));
  EXPECT_THAT(error_of([&] { tokenizer.render_chat({{"user", "a\xFF"}}); }), HasSubstr("Message 1 is not valid UTF-8"));
}

TEST(ChatTemplate, IsNeverMadeUp) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level());
  EXPECT_FALSE(tokenizer.has_chat_template());
  EXPECT_THAT(error_of([&] { tokenizer.render_chat(one_message()); }), HasSubstr("tiny has no chat template"));
}

TEST(ChatTemplate, OneInAnotherLanguageFailsOnlyWhenUsed) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level(), "", "\n{{ if .System }}{{ .System }}{{ end }}");
  EXPECT_THAT(tokenizer.encode("b"), ElementsAre('b'));
  EXPECT_THAT(error_of([&] { tokenizer.render_chat(one_message()); }),
              AllOf(HasSubstr("not Jinja"), HasSubstr("line 2")));
}

TEST(Jinja, HasTheExtensionsOfTransformers) {
  EXPECT_EQ(rendered("  {% generation %}\n{{ ' a,b '.strip().split(',') | tojson }}{% endgeneration %}\n"),
            R"(["a", "b"])");
  EXPECT_THAT(rendered("{{ strftime_now('%Y-%m-%d') }}"), ::testing::MatchesRegex("2[0-9]{3}-[01][0-9]-[0-3][0-9]"));
  EXPECT_EQ(rendered("{{ ('{\"a\": [1]}' | from_json).a }}"), "[1]");
  EXPECT_EQ(render_error("\n\n{{ raise_exception('Roles must alternate') }}"), "line 3: Roles must alternate");
}

TEST(Jinja, NamesWhatItLacks) {
  EXPECT_THAT(render_error("{% include 'other' %}"), HasSubstr("'include'"));
  EXPECT_THAT(render_error("{{ 1 | wordwrap }}"), HasSubstr("'wordwrap'"));
  EXPECT_THAT(render_error("{{ 'a'.zfill(2) }}"), HasSubstr("'zfill'"));
  EXPECT_THAT(render_error("{{ 2 ** 64 }}"), HasSubstr("64 bits"));
}

TEST(Jinja, LimitsNesting) {
  for (const std::string& source : std::vector<std::string>{
           "{{ " + times(5000, "(") + " }}", "{{ " + times(5000, "not ") + "1 }}", "{{ " + times(5000, "-") + "1 }}",
           "{{ 1" + times(5000, "+1") + " }}", times(5000, "{% if 1 %}"), "{% for " + times(5000, "(") + " %}",
           "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
           "{% set n = namespace(x=0) %}{% for i in range(5000) %}{% set n.x = [n.x] %}{% endfor %}"})
    EXPECT_THAT(render_error(source), HasSubstr("nested more than")) << source.substr(0, 40);
}

TEST(Jinja, LimitsWorkAndSize) {
  EXPECT_THAT(render_error("{{ range(10 ** 9) }}"), HasSubstr("more than 100000 numbers"));
  EXPECT_THAT(render_error("{% set r = range(99999) %}{% for i in r %}{% set x = r | list %}{% endfor %}"),
              HasSubstr("steps"));
  EXPECT_THAT(render_error("{{ 'ab' * 10 ** 12 }}"), HasSubstr("64 MB"));
  EXPECT_THAT(render_error("{% set s = 'a' * 10 ** 6 %}{% for i in range(99) %}{{ s }}{% endfor %}"),
              HasSubstr("64 MB"));
  EXPECT_THAT(
      render_error("{% set n = namespace(x=0) %}{% for i in range(99) %}{% set n.x = [n.x, n.x] %}{% endfor %}"),
      HasSubstr("64 MB"));
}

TEST(Jinja, FreesLongChainsAndCyclesOfNamespaces) {
  EXPECT_EQ(rendered("{% set n = namespace() %}{% set n.x = n %}"
                     "{% for i in range(99999) %}{% set n.x = namespace(x=n.x) %}{% endfor %}done"),
            "done");
}

TEST(Jinja, AnySourceGivesValidTextOrAnError) {
  const std::vector<std::string> words = {"{{",     "}}",     "{%",   "-%}",   "{#",     "(",     ")",     "[",
                                          "]",      ":",      ",",    "-",     "*",      "%",     "//",    "~",
                                          "in",     "if",     "is",   "0",     "1e99",   "'é%s'", "'\\x'", "[1]",
                                          "{1: 2}", "|first", "|int", "|sort", ".split", "x"};
  EXPECT_TRUE(rc::check([&] {
    for (int attempt = 0; attempt < 50; ++attempt) {
      std::string source = "{{ ";
      for (int count = *rc::gen::inRange(1, 7); count > 0; --count) source += *rc::gen::elementOf(words) + " ";
      std::string text;
      error_of([&] { text = rendered(source + "}}"); });
      RC_ASSERT(valid_utf8_length(text) == text.size());
    }
  }));
}

}  // namespace
}  // namespace planish
