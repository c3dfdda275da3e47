#include "calib/text_data.h"

#define PLANISH_EMBED(symbol, file)                                                    \
  asm(".pushsection .rodata\n"                                                         \
      "/* " PLANISH_TEXT_HASH " */\n" #symbol ": .incbin \"" PLANISH_TEXT_DIR "/" file \
      "\"\n"                                                                           \
      ".byte 0\n"                                                                      \
      ".popsection");                                                                  \
  extern "C" __attribute__((visibility("hidden"))) const char symbol[]  // NOLINT(bugprone-macro-parentheses)

PLANISH_EMBED(planish_calibration_text, "calibration.jsonl");
PLANISH_EMBED(planish_evaluation_text, "evaluation.jsonl");

namespace planish {
namespace {

TextData builtin(const char* lines, const char* name) {
  TextData data = parse_json_lines(lines, name);
  data.is_builtin = true;
  return data;
}

}  // namespace

TextData builtin_calibration_text() {
  return builtin(planish_calibration_text, "the built-in calibration text (model-written)");
}

TextData builtin_evaluation_text() {
  return builtin(planish_evaluation_text, "the built-in held-out text (model-written)");
}

}  // namespace planish
