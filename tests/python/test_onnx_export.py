"""Exported models pass onnx.checker, and give in ONNX Runtime what their source gives."""

# ruff: noqa: F811
import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from onnx_support import check, export, normal, run, save, scripted  # noqa: F401
from test_onnx_sequences import RaggedFilter, StoppingLstm
from tiny_models import random_ids, reference_logits, reference_model, save_tiny_model
from transformers import BertConfig, BertModel

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def exported(planish, tmp_path):
    def export_model(source, *args):
        path = tmp_path / "exported.onnx"
        assert planish.json("export", source, "-o", path, *args)["bytes"] == path.stat().st_size
        onnx.checker.check_model(path, full_check=True)
        return path

    return export_model


def assert_close(actual, expected, gap=2e-5):
    """`gap` is a share of the largest magnitude: f32 sums in another order differ by that much."""
    np.testing.assert_allclose(actual, expected, 0, gap * np.abs(expected).max(), strict=True)


def skip_unless_published(name):
    try:
        huggingface_hub.hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


def stepwise_logits(session, ids, mask, prompt_length):
    """A prompt with an empty past, then two tokens at once, then one at a time."""
    names = [port.name for port in session.get_outputs()]
    past = {p.name: np.zeros((len(ids), p.shape[1], 0, p.shape[3]), np.float32) for p in session.get_inputs()[3:]}
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    edges = [0, prompt_length, *range(prompt_length + 2, ids.shape[1] + 1)]
    logits = []
    for start, end in zip(edges, edges[1:], strict=False):
        feed = {"input_ids": ids[:, start:end], "position_ids": positions[:, start:end]}
        outputs = dict(zip(names, session.run(None, feed | past | {"attention_mask": mask[:, :end]}), strict=True))
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        logits.append(outputs["logits"])
    return np.concatenate(logits, 1)


def check_decoder(path, expected_logits, gap=2e-5, options=None):
    session = onnxruntime.InferenceSession(path, options)
    for batch, length in (1, 6), (3, 21):
        ids = random_ids(batch, length)
        mask = (np.arange(length) >= 3 * np.arange(batch)[:, None]).astype(np.int64)
        logits = stepwise_logits(session, ids, mask, length - 4)
        for row in range(batch):
            assert_close(logits[row, 3 * row :], expected_logits(ids[row : row + 1, 3 * row :])[0], gap)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("llama", {"dtype": torch.bfloat16}),
        ("qwen3", {"head_dim": 32}),
        ("mistral", {"sliding_window": 5}),
    ],
)
def test_decoders_step_with_left_padding(exported, tmp_path, family, settings):
    folder = save_tiny_model(tmp_path / family, family, **settings)
    reference = reference_model(folder)
    check_decoder(exported(folder), lambda ids: reference_logits(reference, ids))


def test_a_decoder_has_optimums_names(exported, tiny_model):
    path = exported(tiny_model)
    session = onnxruntime.InferenceSession(path)
    ports = {port.name: port.shape for port in session.get_inputs() + session.get_outputs()}
    total = "past_sequence_length + sequence_length"
    caches = [f"{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]
    assert ports == {
        "input_ids": ["batch_size", "sequence_length"],
        "attention_mask": ["batch_size", total],
        "position_ids": ["batch_size", "sequence_length"],
        "logits": ["batch_size", "sequence_length", 257],
        **{f"past_key_values.{name}": ["batch_size", 2, "past_sequence_length", 16] for name in caches},
        **{f"present.{name}": ["batch_size", 2, total, 16] for name in caches},
    }
    model = onnx.load(path)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
    assert "layers.1.mlp.up_proj" in {value.name for value in model.graph.value_info}
    assert "model.layers.1.mlp.up_proj.weight" in {tensor.name for tensor in model.graph.initializer}


def test_a_tied_table_is_stored_once(exported, tmp_path):
    model = onnx.load(exported(save_tiny_model(tmp_path / "gpt2", "gpt2")))
    assert sum(257 in tensor.dims for tensor in model.graph.initializer) == 1


@pytest.mark.full
def test_gpt2(exported):
    reference = reference_model(skip_unless_published("openai-community/gpt2"))
    check_decoder(exported("openai-community/gpt2"), lambda ids: reference_logits(reference, ids))


@pytest.mark.parametrize(
    ("weights", "args", "opset", "stored"),
    [
        ("int4", [], 21, "INT4"),
        ("int4", ["--opset", 17], 17, "INT8"),
        ("int6", ["--opset", 21], 21, "INT8"),
        ("f16", ["--opset", 14], 14, "FLOAT16"),
    ],
)
def test_quantized_weights_are_not_rounded_again(planish, exported, tiny_model, tmp_path, weights, args, opset, stored):
    source = tmp_path / "small.planish"
    planish("quantize", tiny_model, "--weights", weights, "--activations", "float", "--effort", "quick", "-o", source)
    path = exported(source, *args)
    model = onnx.load(path)
    assert model.opset_import[0].version == opset
    types = {tensor.name: onnx.TensorProto.DataType.Name(tensor.data_type) for tensor in model.graph.initializer}
    assert types["model.layers.1.mlp.up_proj.weight"] == stored
    # By default ONNX Runtime rounds the inputs of blocked weights to int8.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    check_decoder(path, lambda ids: planish.logits(source, ids), options=options)


def test_rounded_activations_are_exported(planish, exported, tiny_file):
    ids = random_ids(4, 12)
    session = onnxruntime.InferenceSession(exported(tiny_file, "--opset", 17))
    errors = np.abs(stepwise_logits(session, ids, np.ones_like(ids), 8) - planish.logits(tiny_file, ids)).max(-1)
    # Where a sum lies at a tie, the two round apart, and so do the later tokens. The others agree as floats do.
    assert np.mean(errors < 1e-4) > 0.25 and errors.max() < 0.1


@pytest.mark.parametrize("activations", ["int8", "int8-static"])
def test_an_int8_network(planish, exported, run, tmp_path, activations):
    torch.manual_seed(1)
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 2), nn.Flatten(), nn.Linear(32, 40))
    source = export(module, normal(1, 16, 4, 4), tmp_path / "m.onnx", {0: "batch"})
    np.savez(tmp_path / "samples.npz", x=normal(200, 16, 4, 4))
    small = tmp_path / "small.planish"
    settings = ["--weights", "int8", "--activations", activations, "--calib", tmp_path / "samples.npz"]
    planish("quantize", source, *settings, "--effort", "quick", "-o", small)
    path = exported(small)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert ("QuantizeLinear" if activations == "int8-static" else "Round") in operators

    feed = {"x": normal(30, 16, 4, 4) * 1.5}
    run(small, feed)
    with np.load(tmp_path / "out.npz") as outputs:
        (expected,) = outputs.values()
    errors = np.abs(onnxruntime.InferenceSession(path).run(None, feed)[0] - expected).max(1) / np.abs(expected).max()
    # A sample with a sum at a tie may be a step apart. The others agree as floats do.
    assert np.median(errors) < 1e-5 and errors.max() < 2 / 255


class LastHiddenState(torch.nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids, attention_mask).last_hidden_state


@pytest.mark.parametrize("name", [None, pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.full)])
def test_bert(exported, tmp_path, name):
    torch.manual_seed(1)
    small = BertConfig(vocab_size=300, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=48)
    module = LastHiddenState(
        BertModel.from_pretrained(skip_unless_published(name)) if name else BertModel(small)
    ).eval()

    def feed(batch, length):
        mask = np.ones((batch, length), np.int64)
        mask[-1, -2:] = 0
        return {"input_ids": random_ids(batch, length), "attention_mask": mask}

    axes = {name: {0: "batch", 1: "tokens"} for name in feed(2, 5)}
    example = tuple(map(torch.as_tensor, feed(2, 5).values()))
    torch.onnx.export(module, example, tmp_path / "m.onnx", dynamo=False, input_names=list(axes), dynamic_axes=axes)
    session = onnxruntime.InferenceSession(exported(tmp_path / "m.onnx"))
    assert session.get_inputs()[0].shape == ["batch", "tokens"]
    for inputs in feed(1, 7), feed(3, 40):
        assert_close(session.run(None, inputs)[0], module(*map(torch.as_tensor, inputs.values())).detach().numpy())


@pytest.mark.parametrize("name", [None, pytest.param("timm/resnet18.a1_in1k", marks=pytest.mark.full)])
def test_resnet(exported, tmp_path, name):
    torch.manual_seed(1)
    small = {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16), "zero_init_last": False}
    module = (
        timm.create_model(f"hf-hub:{skip_unless_published(name)}", True)
        if name
        else timm.create_model("resnet18", **small)
    )
    source = export(module, normal(1, 3, 64, 64), tmp_path / "m.onnx", {0: "batch", 2: "height", 3: "width"})
    session = onnxruntime.InferenceSession(exported(source))
    for x in normal(1, 3, 224, 224), normal(3, 3, 96, 130):
        assert_close(session.run(None, {"x": x})[0], module(torch.as_tensor(x)).detach().numpy())


@pytest.mark.parametrize("make", [StoppingLstm, RaggedFilter, lambda: torch.nn.GRU(4, 6, bidirectional=True)])
def test_loops_and_branches(exported, check, tmp_path, make):
    torch.manual_seed(1)
    module = make().eval()
    graph = module if isinstance(module, torch.nn.GRU) else scripted(module)
    path = exported(export(graph, normal(3, 2, 4), tmp_path / "m.onnx", {0: "length", 1: "batch"}))
    for x in normal(1, 1, 4), normal(9, 3, 4):
        expected = module(torch.as_tensor(x))
        expected = expected[0] if isinstance(expected, tuple) else expected
        assert_close(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], expected.detach().numpy())
        check(path, {"x": x})


@pytest.mark.parametrize("scales", ["0.5, 0.6", "0.6, 2.5"])
def test_a_resize_of_opset_10_that_shrinks(exported, save, scales):
    ports = "(float[n, 2, 5, 6] x) => (float[n, 2, h, w] y)"
    model = save(f"m {ports} <float[4] s = {{1, 1, {scales}}}> {{ y = Resize (x, s) }}", opset=10)
    feed = {"x": normal(3, 2, 5, 6)}
    actual, expected = (onnxruntime.InferenceSession(path).run(None, feed)[0] for path in (exported(model), model))
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_an_opset_that_cannot_hold_the_graph(planish, exported, save, tmp_path):
    model = save("model (int32[n] x) => (int32[n] y) { y = BitwiseNot (x) }", opset=20)
    message = planish.error("export", model, "-o", tmp_path / "out.onnx", "--opset", 17)
    assert "a bitwise operator needs opset 18" in message
    assert "14 to 29" in planish.error("export", model, "-o", tmp_path / "out.onnx", "--opset", 9, status=2)
    assert "one of the inputs" in planish.error("export", model, "-o", model)
    assert list(tmp_path.iterdir()) == [model]
    assert onnx.load(exported(model)).opset_import[0].version == 18


@pytest.mark.parametrize("command", [["export"], ["quantize", "--weights", "f16"]], ids=["export", "quantize"])
def test_external_data_of_initializers_and_constant_nodes_is_taken_along(planish, save, tmp_path, command):
    model = onnx.load(save("m (float[n, 32] x) => (float[n, 32] y) { a = MatMul (x, w) y = MatMul (a, c) }"))
    weight = normal(32, 32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(-weight))
    )
    (tmp_path / "source").mkdir()
    onnx.save(model, tmp_path / "source/m.onnx", save_as_external_data=True, location="w.bin", convert_attribute=True)
    assert (tmp_path / "source/w.bin").stat().st_size == 2 * weight.nbytes
    planish(*command, "source/m.onnx", "-o", "out.onnx", cwd=tmp_path)
    (tmp_path / "source/w.bin").unlink()
    x = normal(3, 32)
    actual = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, {"x": x})[0]
    assert_close(actual, x @ weight @ -weight, 2e-5 if command == ["export"] else 2**-9)  # f16 rounds at 2^-11


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "Conv"])
@pytest.mark.parametrize(("length", "stride"), [(8, 2), ("n", 1), ("n", 2)])
def test_dilations_with_same_padding(planish, exported, run, save, tmp_path, kind, length, stride):
    window = f'kernel_shape = [4], dilations = [2], strides = [{stride}], auto_pad = "SAME_LOWER"'
    node = f"{kind} <{window}> ({'x, w' if kind == 'Conv' else 'x'})"
    weight = "<float[1, 1, 4] w = {1, 2, 3, 4}>"
    source = save(f"m (float[1, 1, {length}] x) => (float[1, 1, m] y) {weight} {{ y = {node} }}", 19)
    if (length, stride) != ("n", 2):
        feed = {"x": normal(1, 1, 8)}
        run(source, feed)
        with np.load(tmp_path / "out.npz") as ours:
            assert_close(onnxruntime.InferenceSession(exported(source)).run(None, feed)[0], ours["y"])
    elif kind == "Conv":
        assert b"SAME_LOWER" in exported(source).read_bytes()
    else:
        assert "auto_pad, dilations and strides" in planish.error("export", source, "-o", tmp_path / "e.onnx")


@pytest.mark.full
def test_over_2_gb_of_weights(planish, tmp_path):
    rows = 70_000
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek((rows - 1) * 8192 * 4)
        file.write(normal(8192).tobytes())
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> m (int64[n] i) => (float[n, 8192] y) { y = Gather (w, i) }'
    )
    weight = model.graph.initializer.add(name="w", dims=[rows, 8192], data_type=1, data_location=1)
    weight.external_data.add(key="location", value="w.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "a").mkdir()
    planish("export", tmp_path / "m.onnx", "-o", "a/big.onnx", cwd=tmp_path)
    (tmp_path / "w.bin").unlink()
    moved = (tmp_path / "a").rename(tmp_path / "b") / "big.onnx"
    onnx.checker.check_model(moved, full_check=True)
    actual = onnxruntime.InferenceSession(moved).run(None, {"i": np.array([rows - 1])})[0]
    moved.with_suffix(".onnx.data").unlink()
    np.testing.assert_array_equal(actual[0], normal(8192))
