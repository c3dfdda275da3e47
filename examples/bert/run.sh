#!/usr/bin/env bash
# Which precision of BERT, on which runtime, at which batch size? Writes into the working folder.
set -euo pipefail
root=$(readlink -f "$(dirname "$(readlink -f "$0")")/../..")
planish=${PLANISH_BIN:-$root/scripts/planish}
# Any text like the model's own inputs will do. bench compares the outputs on other text.
samples=$root/src/calib/text/calibration.jsonl

"$planish" export google-bert/bert-base-uncased -o bert.onnx --opset 17
"$planish" quantize bert.onnx --weights f16 --calib "$samples" -o bert.f16.onnx
"$planish" quantize bert.onnx --weights int8 --calib "$samples" -o bert.int8.onnx
"$planish" bench bert.onnx bert.f16.onnx bert.int8.onnx --backends cpu,ort --batch-sizes 1,8,32 -o results.json
"$planish" report results.json -o report --format html,markdown
