"""ONNX models with open sizes, control flow and external data give what ONNX Runtime gives."""

# ruff: noqa: F811
import random

import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from onnx_support import check, export, normal, published, run, save  # noqa: F401

GROWING_LOOP = """
    model (float[n] x, int64 count) => (float[?] all, float[?] sums) {
        go = Constant <value = bool {1}> ()
        all, sums = Loop (count, go, x) <body = step (int64 i, bool on, float[?] known) => (bool more, float[?] next, float sum) {
            positive = Constant <value = float {0}> ()
            wanted = Greater (known, positive)
            picked = Compress (known, wanted)
            next = Concat <axis = 0> (x, picked)
            sum = ReduceSum <keepdims = 0> (next)
            limit = Constant <value = float {20}> ()
            more = Less (sum, limit)
        }>
    }"""  # noqa: E501


@pytest.mark.parametrize(("length", "count"), [(1, 3), (9, 100), (4, 0)])
def test_a_loop_whose_shapes_and_end_depend_on_data(check, save, length, count):
    check(save(GROWING_LOOP), {"x": normal(length), "count": np.array(count)})


@pytest.mark.parametrize(("number", "condition"), [("[1]", "[1]"), ("[1]", ""), ("", "[1]")])
@pytest.mark.parametrize("count", [1, 3])
def test_a_loop_gives_its_number_and_condition_the_axes_that_its_body_declares(check, save, number, condition, count):
    model = save(f"""model (float[3, 4] x, int64 count, bool{condition} go) => (float[] y, bool[] conditions) {{
        y, conditions = Loop (count, go) <body = step (int64{number} i, bool{condition} on)
                => (bool{condition} more, float[] shares, bool[] seen) {{
            more = Identity (on)
            seen = Not (on)
            picked = Gather (x, i)
            shares = Softmax <axis = 0> (picked)
        }}>
    }}""")
    check(model, {"x": normal(3, 4), "count": np.array(count), "go": np.array([True] if condition else True)})


def test_functions_take_attributes_into_branches(check, save):
    model = save("""
        model (float[n] x, bool flag) => (float[?] y) {
            half = local.Either <slope = 0.5> (x, flag)
            y = local.Either <slope = 3.0> (half, flag)
        }
        <domain: "local", opset_import: ["": 17]>
        Either <slope> (a, flag) => (b) {
            b = If (flag) <then_branch = yes () => (float[?] c) { c = LeakyRelu <alpha: float = @slope> (a) },
                           else_branch = no () => (float[?] d) { d = Concat <axis = 0> (a, a) }>
        }""")
    for flag in True, False:
        check(model, {"x": normal(5), "flag": np.array(flag)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [11, 17])
def test_a_convolutional_network_at_any_size(check, tmp_path, opset):
    torch.manual_seed(1)
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.ReLU(),
        nn.BatchNorm2d(8),
        nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2),
    ]
    layers += [nn.ConvTranspose2d(8, 4, 4, 2), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)]
    model = export(nn.Sequential(*layers), normal(1, 3, 16, 16), tmp_path / "m.onnx", {0: "n", 2: "h", 3: "w"}, opset)
    for shape in (1, 3, 16, 16), (3, 3, 21, 38):
        check(model, {"x": normal(*shape)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_network_at_any_length(check, tmp_path, kind):
    torch.manual_seed(1)
    module = getattr(torch.nn, kind)(6, 20, 2, bidirectional=True)
    model = export(module, normal(4, 1, 6), tmp_path / "m.onnx", {0: "length", 1: "batch"})
    for shape in (1, 1, 6), (9, 3, 6):
        check(model, {"x": normal(*shape)})


@pytest.mark.filterwarnings("ignore")
def test_spelled_out_layers_reach_the_fused_kernels(planish, check, tmp_path):
    module = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 20), torch.nn.GELU())
    model = export(module, normal(1, 2, 8), tmp_path / "m.onnx", {0: "batch", 1: "length"}, opset=13)
    check(model, {"x": normal(2, 5, 8)})
    program = planish("inspect", model, "--ir", "program").stdout
    assert program.count("(") == 1 and "Linear f32" in program


@pytest.mark.parametrize(("length", "scale"), [(10, 0.7), (20, 0.9), (10, 1.3), (30, 1 / 3), (10, 0.8), (49, 1.2)])
def test_a_resize_means_its_scale_as_f32_does(check, save, length, scale):
    model = save(f"""model (float[1, 1, 2, n] x) => (float[1, 1, 2, ?] y) <float[4] scales = {{1, 1, 1, {scale}}}> {{
        y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , scales)
    }}""")
    check(model, {"x": normal(1, 1, 2, length)}, gap=0)


def test_joining_many_lengths_that_depend_on_data(check, save):
    picks = "".join(
        f"limit{i} = Constant <value = float {{{i / 50 - 1:.2f}}}> () below{i} = Less (x, limit{i}) "
        f"part{i} = Compress (x, below{i}) "
        for i in range(90)
    )
    parts = ", ".join(f"part{i}" for i in range(90))
    model = save(f"model (float[n] x) => (float[?] y) {{ {picks} y = Concat <axis = 0> ({parts}) }}")
    check(model, {"x": normal(9)}, gap=0)


def test_a_norm_that_squares_with_an_integer(planish, check, save):
    model = save("""model (float[n, 8] x) => (float[n, 8] y) <int64 two = {2}, float small = {0.001}> {
        squares = Pow (x, two)
        mean = ReduceMean <axes = [-1]> (squares)
        raised = Add (mean, small)
        root = Sqrt (raised)
        y = Div (x, root)
    }""")
    check(model, {"x": normal(3, 8)})
    assert "Pow" not in planish("inspect", model, "--ir", "graph").stdout


def test_weights_standardized_by_a_batch_norm(planish, check, tmp_path):
    class Standardized(torch.nn.Conv2d):
        def forward(self, x):
            rows = self.weight.reshape(1, self.out_channels, -1)
            weight = torch.nn.functional.batch_norm(rows, None, None, training=True, momentum=0.0)
            return torch.nn.functional.conv2d(x, weight.reshape_as(self.weight), self.bias)

    torch.manual_seed(0)
    x = normal(2, 16, 5, 5)
    model = export(Standardized(16, 24, 3), x, tmp_path / "model.onnx", {0: "batch"})
    check(model, {"x": x})
    assert "Reduce" not in planish("inspect", model, "--ir", "graph").stdout


def test_the_erfc_that_tf2onnx_leaves(run, save, tmp_path):
    x = normal(50)
    run(save("model (float[n] x) => (float[n] y) { y = Erfc (x) }"), {"x": x})
    with np.load(tmp_path / "out.npz") as actual:
        np.testing.assert_allclose(actual["y"], torch.erfc(torch.as_tensor(x)), rtol=0, atol=1e-6)


def test_one_message_lists_all_that_is_lacking(planish, save):
    model = save(
        "model (seq(float[n]) s, float[n] x) => (float[n] y) { z = Unique (x)  y = com.acme.Warp (z) }", opset=6
    )
    message = planish.error("inspect", model)
    for part in "model.onnx", "Unique", "com.acme.Warp", "a sequence", "opset 6":
        assert part in message


def test_an_unknown_attribute_is_refused(planish, save):
    model = save("model (float[n] x) => (float[n] y) { y = Relu <leak = 1> (x) }")
    assert "Relu 'y': planish lacks the attribute leak" in planish.error("inspect", model)


@pytest.mark.parametrize(
    ("node", "need"),
    [
        ("Attention (flat, x, x)", "must all have 3 axes, or all 4"),
        ("Attention (x, flat, x)", "must all have 3 axes, or all 4"),
        ("Attention (x, x, flat)", "must all have 3 axes, or all 4"),
        ("Attention (x, x, x, deep)", "the mask must have 1 to 4 axes"),
        ("RotaryEmbedding (x, table, table)", "a row for each position of each sequence"),
        ("RotaryEmbedding (deep, packed, packed)", "must have 3 or 4 axes"),
        ("com.microsoft.MultiHeadAttention <num_heads = 2> (packed, x, table)", "must have 3 or 4 axes"),
    ],
)
def test_attention_over_the_wrong_number_of_axes_is_refused(planish, save, node, need):
    inputs = "float[4] flat, float[2, 2] table, float[1, 2, 8] packed, float[1, 2, 2, 4] x, float[2, 1, 2, 2, 2] deep"
    assert need in planish.error("inspect", save(f"model ({inputs}) => (float[] y) {{ y = {node} }}", opset=23))


def test_inputs_that_do_not_fit(planish, run, save):
    model = save("model (int8[a] x, int8[b] y) => (int8[?] sum) { sum = Add (x, y) }")
    assert "Add (sum) cannot run" in run(model, {"x": [1, 2], "y": [1, 2, 3]}, planish.error)
    assert "do not fit i8" in run(model, {"x": [300], "y": [1]}, planish.error)


def test_a_small_file_cannot_make_loading_large(planish, save):
    model = save("""model () => (float[?, ?] y) {
        shape = Constant <value_ints = [1000000, 1000000]> ()
        y = ConstantOfShape (shape)
    }""")
    assert "Expand" in planish("inspect", model, "--ir", "program").stdout


def test_external_data_stays_in_the_models_folder(planish, check, tmp_path):
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> m (float[3] x) => (float[3] y) { y = Add (x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(3), "w"))
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    check(folder / "m.onnx", {"x": normal(3)})

    (folder / "w.bin").rename(tmp_path / "w.bin")
    assert "w.bin" in planish.error("inspect", folder / "m.onnx")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    for location in "../w.bin", str(tmp_path / "w.bin"), "link.bin":
        model.graph.initializer[0].external_data[0].value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        assert "outside the model's folder" in planish.error("inspect", folder / "m.onnx")


def test_a_damaged_file_never_crashes(run, save):
    model = save(GROWING_LOOP)
    whole = model.read_bytes()
    rng = random.Random(1)
    for _ in range(200):
        data = bytearray(whole[: rng.choice([rng.randrange(len(whole)), None, None, None])])
        if len(data) == len(whole):
            data[rng.randrange(len(data))] = rng.randrange(256)
        model.write_bytes(data)
        result = run(model, {"x": normal(4), "count": np.array(3)}, check=False, errors="replace")
        assert result.returncode == 0 or (result.returncode == 1 and "error: " in result.stderr), result.stderr


def test_valid_padding_overrides_pads(check, save):
    pool = 'MaxPool <kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]> (x)'
    check(save(f"m (float[1, 2, 5] x) => (float[1, 2, n] y) {{ y = {pool} }}"), {"x": normal(1, 2, 5)})


@pytest.mark.parametrize("shape", [(1, 7), (3, 50)])
def test_minilm(check, shape):
    ids = np.random.default_rng(1).integers(1000, 20000, shape)
    mask = np.ones_like(ids)
    mask[-1, 5:] = 0
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
    check(published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feed)


@pytest.mark.full
def test_a_piper_voice_without_noise(check):
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 62, 0, 24, 0, 17, 0, 2]])
    feed = {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": np.float32([0, 1, 0])}
    # Some 60 convolutions in a row.
    check(published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), feed, 1e-3)
