"""Layers as PyTorch's two exporters write them reach the fused operators, and give what ONNX Runtime gives."""

# ruff: noqa: F811
import re

import numpy as np
import pytest
import torch
import transformers
from onnx_support import check, normal, run, scripted  # noqa: F401
from torch import nn
from transformers.activations import ACT2FN
from transformers.models.llama.modeling_llama import LlamaRMSNorm

pytestmark = pytest.mark.filterwarnings("ignore")
EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["traced", "dynamo"])


@pytest.fixture
def exported(tmp_path):
    def export_module(module, example, axes, dynamo=False, opset=13, **options):
        torch.manual_seed(1)
        with torch.no_grad():
            for name, tensor in module.state_dict().items():
                if tensor.is_floating_point() and tensor.dim() == 1:
                    tensor.uniform_(0.5 if "var" in name else -1, 1)
        if dynamo:
            options["dynamic_shapes"] = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in example]
        else:
            options |= {"opset_version": opset, "dynamic_axes": {name: list(axes) for name in example}}
        inputs = tuple(map(torch.as_tensor, example.values()))
        path = tmp_path / "model.onnx"
        torch.onnx.export(module.eval(), inputs, path, input_names=list(example), dynamo=dynamo, **options)
        return path

    return export_module


def operators(planish, model, form="graph"):
    return re.findall(r"= ([A-Z][\w ]*)\(", planish("inspect", model, "--ir", form).stdout)


@EXPORTERS
def test_norms_and_activations(planish, check, exported, dynamo):
    layers = [nn.LayerNorm(8), nn.LayerNorm(8, bias=False), nn.LayerNorm(8, elementwise_affine=False)]
    layers += [LlamaRMSNorm(8), nn.GELU(), nn.GELU("tanh"), nn.SiLU()]
    layers += [ACT2FN[name] for name in ("gelu_new", "gelu_fast", "gelu_python", "gelu_accurate")]
    model = exported(nn.Sequential(*layers, nn.Linear(8, 5)), {"x": normal(2, 3, 8)}, (0, 1), dynamo)
    check(model, {"x": normal(3, 5, 8)})
    assert operators(planish, model) == ["LayerNorm"] * 3 + ["RmsNorm"] + ["Activation"] * 7 + ["Linear"]


def test_batch_norms_join_the_layer_before(planish, check, exported):
    layers = [nn.Conv2d(4, 1100, 3, 2, bias=False), nn.BatchNorm2d(1100)]
    layers += [nn.ConvTranspose2d(1100, 6, 2, groups=2), nn.BatchNorm2d(6)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5), nn.BatchNorm1d(5)]
    model = exported(nn.Sequential(*layers), {"x": normal(2, 4, 5, 5)}, (0, 2, 3), do_constant_folding=False)
    check(model, {"x": normal(3, 4, 7, 9)})
    assert operators(planish, model) == ["Conv", "ConvTranspose", "Reduce", "Reshape", "Linear"]
    graph = planish("inspect", model, "--ir", "graph").stdout
    assert all(f"constant {layer}.weight:" in graph for layer in (0, 2, 6))


def test_half_precision_weights_are_read_by_linear_and_conv(planish, check, exported):
    module = nn.Sequential(nn.Conv1d(8, 60, 3), nn.Linear(40, 50), nn.Linear(50, 30, bias=False)).half()
    x = normal(2, 8, 42).astype(np.float16)
    model = exported(module, {"x": x}, (0,), do_constant_folding=False)
    check(model, {"x": x}, 4 * 2.0**-11)  # ONNX Runtime leaves out the four roundings to f16
    found = operators(planish, model)
    assert found.count("Linear") == 2 and "MatMul" not in found and "Transpose" not in found
    assert "fallback" not in planish("inspect", model, "--ir", "program").stdout


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.read = nn.Linear(40, 160)
        self.recall = nn.Linear(40, 160)
        self.norm = nn.LayerNorm(40)

    def forward(self, x):
        h = c = torch.zeros(x.size(1), 40)
        for time in range(x.size(0)):
            admit, keep, new, show = (self.read(x[time]) + self.recall(h)).chunk(4, 1)
            c = torch.sigmoid(keep) * c + torch.sigmoid(admit) * torch.tanh(new)
            h = self.norm(torch.sigmoid(show) * torch.tanh(c))
        return h


@pytest.mark.parametrize(
    ("make", "linears"), [(lambda: nn.LSTM(40, 40, bidirectional=True), 4), (lambda: scripted(Cell()), 2)]
)
def test_recurrent_weights_reach_linear_inside_the_loop(planish, check, exported, make, linears):
    model = exported(make(), {"x": normal(3, 1, 40)}, (0, 1))
    check(model, {"x": normal(6, 2, 40)})
    found = operators(planish, model)
    assert found.count("Linear") == linears and "MatMul" not in found and "Sqrt" not in found
    assert "fallback" not in planish("inspect", model, "--ir", "program").stdout


class Encoder(nn.Module):
    def __init__(self, attention):
        super().__init__()
        sizes = {"hidden_size": 48, "intermediate_size": 40, "num_attention_heads": 4, "num_hidden_layers": 2}
        config = transformers.BertConfig(vocab_size=50, initializer_range=0.2, attn_implementation=attention, **sizes)
        self.bert = transformers.BertModel(config)

    def forward(self, ids, mask):
        return self.bert(ids, mask)[0]


@EXPORTERS
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attention_is_one_launch_even_with_nothing_to_see(planish, check, exported, attention, dynamo):
    ids = np.random.default_rng(1).integers(0, 50, (3, 37))
    mask = (np.arange(37) < [[37], [5], [0]]).astype(np.int64)
    model = exported(Encoder(attention), {"ids": ids[:2, :9].copy(), "mask": mask[:2, :9].copy()}, (0, 1), dynamo, 17)
    check(model, {"ids": ids, "mask": mask})
    launches = operators(planish, model, "program")
    assert launches.count("DenseAttention") == 2
    assert not {"MatMul", "Softmax", "Transpose"} & set(launches)
