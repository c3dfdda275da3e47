"""Quantizes and trains a PyTorch module. With its imports from aimet_torch, it runs on AIMET."""

import sys

import torch
import torchvision

import planish.torch as aimet_torch
from planish.torch import QuantizationSimModel, fold_all_batch_norms, prepare_model

folder = sys.argv[1]
torch.manual_seed(0)
model = torchvision.models.resnet18(num_classes=10).eval()
batches = [torch.randn(4, 3, 64, 64) for _ in range(5)]
dummy_input = batches.pop()
exact = model(dummy_input).detach()

model = prepare_model(model)
fold_all_batch_norms(model, input_shapes=tuple(dummy_input.shape))
sim = QuantizationSimModel(model, dummy_input, default_param_bw=8, default_output_bw=16)
with torch.no_grad(), aimet_torch.nn.compute_encodings(sim.model):
    for batch in batches:
        sim.model(batch)
print("relative error", float((sim.model(dummy_input).detach() - exact).norm() / exact.norm()))

optimizer = torch.optim.SGD(sim.model.parameters(), lr=1e-6)
for batch in batches:
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(sim.model(batch), model(batch).detach()).backward()
    optimizer.step()

sim.onnx.export(dummy_input, f"{folder}/quantized.onnx", dynamo=False)
aimet_torch.onnx.export(sim.model, dummy_input, f"{folder}/qdq.onnx", opset_version=21, dynamo=False)
