// Runs FOLDER/model.onnx on FOLDER/INPUT.npy with no fusion and no fast kernel, and writes FOLDER/defined.npz.

#include <iostream>

#include "convert/onnx/import.h"
#include "formats/npy.h"
#include "runtime/executor.h"

int main(int argc, char** argv) try {
  using namespace planish;
  if (argc != 2) fail("usage: run_as_defined FOLDER");
  const Path folder = argv[1];
  const Graph graph = import_onnx(folder / "model.onnx", "model.onnx").graph;
  std::vector<Tensor> inputs;
  for (const Value* input : graph.inputs()) inputs.push_back(read_npy(folder / (input->name + ".npy")));

  ReferenceBackend reference;
  ThreadPool threads(1);
  std::map<std::string, Tensor> outputs;
  for (const Tensor& result : run_once(graph.clone(), inputs, reference, threads))
    outputs.emplace(graph.outputs()[outputs.size()].name, result);
  write_npz(folder / "defined.npz", outputs);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
