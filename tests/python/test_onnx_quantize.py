"""From ONNX to ONNX: ONNX Runtime loads each form, and gives what planish gives for the same file."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx_support import export, normal
from onnxruntime.quantization import QuantType, quantize_dynamic
from tiny_encoders import save_encoder
from tiny_models import divergences, save_tiny_model

import planish as package

pytestmark = pytest.mark.filterwarnings("ignore")

# The flags, the bits of a weight with its scales, the operator that marks the form, and how far the two runtimes may
# lie apart. Where activations are rounded, a last bit of f32 flips a code now and then, so they differ by a share of
# the rounding's own error. ONNX Runtime's CPU computes most f16 nodes in f32, where planish rounds each result.
FORMS = {
    "f16": (["--weights", "f16"], 16, "Cast", 5e-3),
    "int8": (["--weights", "int8"], 8, "MatMulInteger", None),
    "fp8": (["--weights", "fp8"], 8, "DequantizeLinear", 1e-4),
    "int4": (["--weights", "int4"], 4.5, "MatMulNBits", 1e-4),
    "int4 f16": (["--weights", "int4", "--activations", "f16"], 4.5, "MatMulNBits", 5e-3),
    "int4 int8": (["--weights", "int4", "--activations", "int8"], 4.5, "MatMulNBits", None),
}


def error_of(actual, expected):
    """A row's common offset means nothing to a softmax, and in GPT-2 dwarfs the rest."""
    actual, expected = (each - each.mean(-1, keepdims=True) for each in (actual, expected))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def on_both(path, feed):
    session = onnxruntime.InferenceSession(path)
    name = session.get_outputs()[0].name
    return package.load(path).run(feed)[name], session.run([name], feed)[0]


def text_feed(planish, path):
    model = package.load(path)
    text = (
        "The keeper of the lighthouse counted all the ships that passed in the night, and wrote their names in a book."
    )
    ids = np.array([planish.json("tokenize", path, "-p", text)["ids"][:36]] * 2)
    feed = {"attention_mask": np.ones_like(ids), "position_ids": np.indices(ids.shape)[1], "input_ids": ids}
    past = {
        port.name: np.zeros((2, port.shape[1], 0, port.shape[3]), "f") for port in model.inputs if "past" in port.name
    }
    return {port.name: (feed | past).get(port.name, np.zeros_like(ids)) for port in model.inputs}


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def check_form(planish, source, form, output, *flags):
    choice, bits, mark, gap = FORMS[form]
    report = planish.json("quantize", source, *choice, "--effort", "quick", *flags, "-o", output)
    onnx.checker.check_model(output, full_check=True)
    assert mark in operators(output)
    assert report["bytes"] == output.stat().st_size
    feed = text_feed(planish, source)
    exact = on_both(source, feed)[1]
    own, theirs = on_both(output, feed)
    # Only planish rounds the logits themselves to f16, offset and all.
    last_rounding = error_of(theirs.astype(np.float16).astype(np.float32), theirs) if "f16" in form else 0
    assert error_of(own, theirs) < (gap or error_of(theirs, exact)) + last_rounding
    return report, bits, theirs, exact


@pytest.fixture(scope="module", params=["gpt2", "llama", "bert"])
def source(planish, request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "bert":
        save_encoder(folder, "BertForMaskedLM", hidden_size=64, intermediate_size=96)
    else:
        save_tiny_model(folder, request.param)
    planish("export", folder, "-o", folder / "float.onnx")
    return folder / "float.onnx"


@pytest.mark.parametrize("form", FORMS)
def test_small_models(planish, source, tmp_path, form):
    report, bits, logits, exact = check_form(planish, source, form, tmp_path / "out.onnx")
    assert error_of(logits, exact) < 2.5 * 2 ** (1.5 - min(bits, 6 if form == "fp8" else 7))
    assert report["precision"] == form.split()[0]
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]
    # planish multiplies the codes as they are.
    program = planish("inspect", tmp_path / "out.onnx", "--ir", "program").stdout
    assert (
        f"Linear {form.split()[0]} x {'int8' if 'int8' in form else 'f32'}" in program and "Linear f32" not in program
    )


@pytest.mark.full
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "openai-community/gpt2"])
def test_real_models(planish, hub_model, tmp_path, name):
    planish("export", hub_model(name), "-o", tmp_path / "float.onnx")
    for form in "f16", "int8", "fp8", "int4":
        report, bits, logits, exact = check_form(planish, tmp_path / "float.onnx", form, tmp_path / "out.onnx")
        assert report["bytes"] / report["source_bytes"] == pytest.approx(bits / 32, 0.03)
        assert divergences(exact, logits).mean() < 0.3  # where quantize's verdict becomes "badly damaged"


def test_gptq_beats_plain_rounding_and_a_checkpoint_gives_the_same(planish, tiny_model, tmp_path):
    planish("export", tiny_model, "-o", tmp_path / "float.onnx")

    def divergence(model, *flags):
        flags = "--weights", "int4", "--effort", "quick", "--format", "onnx", *flags
        return planish.json("quantize", model, *flags, cwd=tmp_path)["kl"]

    gptq = divergence(tmp_path / "float.onnx")
    assert (tmp_path / "tiny.int4.onnx").exists()
    assert gptq < 0.8 * divergence(tmp_path / "float.onnx", "--method", "rtn")
    assert divergence(tiny_model) == pytest.approx(gptq, 0.1)
    assert divergence(tmp_path / "float.onnx", "--backend", "ort") == pytest.approx(gptq, 1e-3)


def test_an_onnx_decoder_becomes_a_planish_file(planish, tiny_model, tiny_file, tmp_path):
    planish("export", tiny_model, "-o", tmp_path / "float.onnx")
    report = planish.json("quantize", tmp_path / "float.onnx", "--weights", "int8", "--effort", "quick", cwd=tmp_path)
    assert report["kl"] < 1e-3
    assert len(planish.greedy(tmp_path / report["output"], "Hi", 5, "--ignore-eos")["ids"]) == 5


class Loud(torch.nn.Module):
    """Its middle is far beyond f16 for inputs of about 30, and within it for those of 0.01."""

    def __init__(self):
        super().__init__()
        self.first, self.up, self.down, self.last = (torch.nn.Linear(32, 32) for _ in range(4))
        self.up.weight.data *= 2e4

    def forward(self, x):
        y = self.down(torch.relu(self.up(torch.relu(self.first(x)))))
        return self.last(y / (y * y).mean(-1, keepdim=True).sqrt())


def test_f16_keeps_what_would_overflow(planish, tmp_path):
    torch.manual_seed(1)
    x = normal(100, 32) / 100
    x[37] *= 3000
    source = export(Loud(), x, tmp_path / "loud.onnx", {0: "n"})
    np.savez(tmp_path / "samples.npz", x=x)
    np.savez(tmp_path / "others.npz", x=x + 1e-3)
    result = planish(
        "quantize",
        source,
        "--weights",
        "f16",
        "--calib",
        tmp_path / "samples.npz",
        "--data",
        tmp_path / "others.npz",
        "-o",
        tmp_path / "half.onnx",
    )
    assert "layers compute in f32" in result.stderr
    assert all(
        each.data_type == onnx.TensorProto.FLOAT16
        for each in onnx.load(tmp_path / "half.onnx").graph.initializer
        if len(each.dims) == 2
    )
    exact = on_both(source, {"x": x})[1]
    for output in on_both(tmp_path / "half.onnx", {"x": x}):
        assert output.dtype == np.float32 and error_of(output, exact) < 5e-3


class Angles(torch.nn.Module):
    """Rope's table, as transformers 4 computes it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", torch.rand(32, 1))
        self.layer = torch.nn.Linear(32, 32)

    def forward(self, positions):
        return self.layer((self.frequencies @ positions[None].float()).T.cos())


def test_f16_leaves_angles_their_digits(planish, tmp_path):
    torch.manual_seed(1)
    source = export(Angles(), np.arange(5), tmp_path / "a.onnx", {0: "n"})
    planish("quantize", source, "--weights", "f16", "-o", tmp_path / "half.onnx")
    feed = {"x": np.arange(4000, 4020)}
    assert error_of(on_both(tmp_path / "half.onnx", feed)[0], on_both(source, feed)[1]) < 5e-3


@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_f16_from_a_quantized_source(planish, tmp_path, family):
    quick = "--effort", "quick"
    # With every expert chosen, f16 cannot tip a near tie, which would outweigh all the other tokens' errors.
    model = save_tiny_model(tmp_path / "m", family, num_local_experts=4, num_experts_per_tok=4)
    planish("quantize", model, *quick, "--weights", "int8", "--activations", "float", "-o", tmp_path / "a.planish")
    report = planish.json(
        "quantize", tmp_path / "a.planish", *quick, "--requantize", "--weights", "f16", "-o", tmp_path / "b.onnx"
    )
    assert report["precision"].startswith("f16") and report["kl"] < 1e-3


def test_f16_survives_padding_that_its_samples_lacked(planish, source, tmp_path):
    planish("quantize", source, "--weights", "f16", "--effort", "quick", "-o", tmp_path / "half.onnx")
    feed = text_feed(planish, source)
    feed["attention_mask"][0, :5] = feed["attention_mask"][1] = 0
    own = on_both(tmp_path / "half.onnx", feed)[0]
    assert np.isfinite(own).all() and error_of(own[0, 5:], on_both(source, feed)[1][0, 5:]) < 5e-3


def test_int8_weights_cannot_saturate_x86s_sums(planish, tmp_path):
    layer = torch.nn.Linear(64, 16)
    layer.weight.data.fill_(0.5)
    x = np.ones((4, 64), "f")
    planish("quantize", export(layer, x, tmp_path / "a.onnx", {0: "n"}), "-o", tmp_path / "b.onnx")
    for output in on_both(tmp_path / "b.onnx", {"x": x}):
        np.testing.assert_allclose(output, layer(torch.as_tensor(x)).detach(), 0.01)


@pytest.mark.parametrize(
    "flags", ["f16", "int8", "int4", "fp8", "int8 --activations int8-static", "fp8 --activations fp8"]
)
def test_convolutions_and_stored_ranges(planish, tmp_path, flags):
    torch.manual_seed(1)
    layers = (
        torch.nn.Conv2d(3, 32, 3),
        torch.nn.ReLU(),
        torch.nn.Conv2d(32, 32, 3, 2),
        torch.nn.Flatten(),
        torch.nn.Linear(288, 40),
    )
    x = normal(40, 3, 9, 9)
    source = export(torch.nn.Sequential(*layers), x, tmp_path / "cnn.onnx", {0: "n"})
    np.savez(tmp_path / "samples.npz", x=x)
    planish(
        "quantize",
        source,
        "--weights",
        *flags.split(),
        "--calib",
        tmp_path / "samples.npz",
        "-o",
        tmp_path / "out.onnx",
    )
    assert operators(tmp_path / "out.onnx")["QuantizeLinear"] == (3 if "activations" in flags else 0)
    exact = on_both(source, {"x": x})[1]
    own, theirs = on_both(tmp_path / "out.onnx", {"x": x})
    assert error_of(theirs, exact) < {"f16": 2e-3, "int8": 0.03, "fp8": 0.1, "int4": 0.2}[flags.split()[0]]
    assert error_of(own, theirs) <= max(error_of(theirs, exact), 2e-3)


@pytest.mark.parametrize("kind", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_onnx_runtimes_own_dynamic_files_keep_their_codes(planish, tmp_path, kind, per_channel):
    torch.manual_seed(1)
    x = normal(2, 9, 64)
    source = export(torch.nn.Linear(64, 40), x, tmp_path / "a.onnx", {0: "n"})
    quantize_dynamic(source, tmp_path / "b.onnx", weight_type=kind, per_channel=per_channel, reduce_range=True)
    assert ("int8 x int8" if kind == QuantType.QInt8 else "uint8 x f32") in planish(
        "inspect", tmp_path / "b.onnx", "--ir", "program"
    ).stdout
    assert error_of(*on_both(tmp_path / "b.onnx", {"x": x})) < 1e-5


def test_what_onnx_cannot_hold_is_refused_at_once(planish, tiny_model, tmp_path):
    for flags, cause in {
        "--weights int5": "ONNX has no int5",
        "--bits 4": "no budget",
        "--weights int8 --activations f16": "f16 or int4 weights",
        "--weights int8 --activations fp8": "--weights fp8",
        "--format planish": "does not suit",
    }.items():
        assert cause in planish.error("quantize", "absent", *flags.split(), "-o", tmp_path / "a.onnx", status=2)
    estimate = planish.json("quantize", tiny_model, "--weights", "int4", "-o", tmp_path / "a.onnx", "--dry-run")
    assert not list(tmp_path.iterdir())
    report = planish.json("quantize", tiny_model, "--weights", "int4", "--effort", "quick", "-o", tmp_path / "a.onnx")
    assert estimate["bytes"] == pytest.approx(report["bytes"], 0.02)
    assert "already quantized" in planish.error("quantize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx")
