#pragma once

#include "cli/commands.h"
#include "report/report.h"

// What the JSON of bench, eval and quantize has in common.

namespace planish::cli {

/// The format, its version, the date and the machine.
OrderedJson result_header(const char* format, const RuntimeOptions& runtime);

void put_scores(OrderedJson& result, const Scores& scores);

void save_results(const OrderedJson& results, OutputFile& file);

/// Its warnings go to stderr.
void print_summary(const ReportSummary& summary);

}  // namespace planish::cli
