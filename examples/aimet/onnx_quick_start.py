"""Quantizes an ONNX model. With `import aimet_onnx` in place of planish's line, it runs on AIMET."""

import sys

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision

import planish.onnx as aimet_onnx

folder = sys.argv[1]
torch.manual_seed(0)
network = torchvision.models.resnet18(num_classes=10)
network(torch.randn(16, 3, 64, 64))  # gives its batch norms some statistics
torch.onnx.export(
    network.eval(), torch.randn(4, 3, 64, 64), f"{folder}/float.onnx", input_names=["input"], dynamo=False
)
model = onnx.load(f"{folder}/float.onnx")
random = np.random.default_rng(0)
batches = [{"input": random.normal(size=(4, 3, 64, 64)).astype(np.float32)} for _ in range(5)]
judged = batches.pop()
exact = onnxruntime.InferenceSession(model.SerializeToString()).run(None, judged)[0]

sim = aimet_onnx.QuantizationSimModel(model, param_type=aimet_onnx.int8, activation_type=aimet_onnx.int16)
aimet_onnx.apply_seq_mse(sim, batches, num_candidates=4)
sim.compute_encodings(batches)
(output,) = sim.session.run(None, {sim.session.get_inputs()[0].name: judged["input"]})
print("relative error", np.linalg.norm(output - exact) / np.linalg.norm(exact))

sim.export(folder, "quantized")
onnx.save(sim.to_onnx_qdq(), f"{folder}/qdq.onnx")
