"""planish.onnx, with ONNX Runtime to run what it exports."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import digits
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from digits import CALIB, JUDGED, error, exported, runtime_logits
from torch import nn

import planish
import planish.onnx as quant

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def model():
    return exported(digits.network())


def calibrated(model, data=CALIB, **settings):
    sim = quant.QuantizationSimModel(model, **settings)
    sim.compute_encodings(data)
    return sim


def logits(sim, feed=JUDGED):
    return sim.session.run(None, feed)[0]


def enabled(sim):
    return {name for name in sim.activation_names if sim.qc_quantize_op_dict[name].enabled}


def test_quantizers_go_behind_supergroups_and_not_behind_moves(model):
    sim = calibrated(model)
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    assert sorted(makers.get(name, "input") for name in enabled(sim)) == ["Conv", "Gemm", *["Relu"] * 4, "input"]
    (encoding,) = sim.qc_quantize_op_dict["x"].get_encodings()
    assert encoding.delta == pytest.approx(2 / 255) and encoding.offset in (-76, -77)  # 0 lies halfway between them
    assert len(sim.qc_quantize_op_dict["head.1.weight"].get_encodings()) == 32
    assert not sim.qc_quantize_op_dict["head.1.bias"].enabled
    assert 1e-3 < error(logits(sim), runtime_logits(model)) < 0.03


def test_threads_share_a_session(model):
    sim = calibrated(model, threads=1)
    feeds = [{"x": JUDGED["x"][start:]} for start in range(32)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda feed: logits(sim, feed), feeds))
    assert all(np.array_equal(each, logits(sim, feed)) for each, feed in zip(found, feeds, strict=True))


def test_a_network_runs_in_bytes_from_either_file(planish, model, tmp_path):
    sim = calibrated(model)
    np.save(tmp_path / "x.npy", JUDGED["x"])
    for name in "m.planish", "m.onnx":
        sim.save(tmp_path / name)
        result = planish(
            "run",
            tmp_path / name,
            "--input",
            f"x={tmp_path}/x.npy",
            "-o",
            tmp_path / "y.npz",
            "--profile",
            tmp_path / "t.json",
        )
        assert np.array_equal(np.load(tmp_path / "y.npz")["logits"], logits(sim))
        kernels = result.stdout + result.stderr
        assert "Conv int8 x int8 to int8" in kernels and "AddCodes" in kernels and "x f32" not in kernels


FORMS = {
    "w8a8": ({}, None),
    "w4a8": ({"param_type": "int4"}, None),
    "w8a16": ({"activation_type": quant.int16}, None),
    "w16a16": ({"param_type": "int16", "activation_type": "int16"}, None),
    "w3a6": ({"param_type": "int3", "activation_type": "int6"}, None),
    "f16": ({"param_type": quant.float16, "activation_type": quant.float16}, None),
    "per tensor": ({"config_file": "per-tensor", "quant_scheme": "tf_enhanced"}, None),
    "products": ({"config_file": "products", "quant_scheme": "percentile:99.9"}, None),
    "blocks": ({}, lambda sim: quant.set_blockwise_quantization_for_weights(sim, ("Gemm", "Conv"), 4, False, 16)),
    "lpbq": ({}, lambda sim: quant.set_lpbq_for_params(sim, 4, 16, op_types=("Gemm", "Conv"))),
}


@pytest.mark.parametrize("form", FORMS)
def test_both_exports_come_back_and_run_elsewhere(model, tmp_path, form):
    settings, change = FORMS[form]
    sim = quant.QuantizationSimModel(model, **settings)
    change and change(sim)
    sim.compute_encodings(CALIB)
    own = logits(sim)
    harm = error(own, runtime_logits(model))
    assert 1e-6 < harm < 0.5

    qdq = sim.to_onnx_qdq()
    onnx.checker.check_model(qdq, full_check=True)
    assert error(runtime_logits(qdq), own) < 0.3 * harm
    if form not in ("f16", "w3a6"):  # whose files say nothing of their true types
        assert error(logits(quant.QuantizationSimModel.from_onnx_qdq(qdq)), own) < 0.3 * harm
    for version in ("1.0.0", "2.0.0")[: 1 if form == "f16" else 2]:
        sim.export(tmp_path, "m", encoding_version=version)
        written = onnx.load(tmp_path / "m.onnx")
        assert written.graph.node == model.graph.node
        again = quant.QuantizationSimModel(written)
        quant.load_encodings_to_sim(again, tmp_path / "m.encodings", strict=False)
        assert np.array_equal(logits(again), own)


def test_full_bytes_do_not_saturate_in_onnx_runtime():
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Conv2d(32, 32, 1), nn.Flatten(), nn.Linear(32 * 9, 4))
    for weight in layer[0].weight, layer[2].weight:
        weight.data = torch.ones_like(weight) * torch.linspace(0.5, 1, len(weight)).view(-1, *[1] * (weight.dim() - 1))
    feed = {"x": np.random.default_rng(0).uniform(0.7, 1, (16, 32, 3, 3)).astype(np.float32)}
    sim = calibrated(exported(layer, feed["x"]), [feed])
    assert error(runtime_logits(sim.to_onnx_qdq(), feed), logits(sim, feed)) < 1e-3
    assert error(logits(sim, feed), layer(torch.tensor(feed["x"])).detach().numpy()) < 0.01


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU6(), nn.Conv2d(16, 16, 3, groups=16), nn.Hardswish())
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 2, 2), nn.PReLU(8), nn.AvgPool2d(2))
        self.recurrent = nn.LSTM(24, 32, batch_first=True)
        self.text = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        self.last = nn.Linear(32, 10, bias=False)

    def forward(self, x):
        x = self.image(x)
        x = torch.cat([x, self.up(x)], 1).flatten(2).transpose(1, 2)
        return self.last(self.text(self.recurrent(x)[0])).mean(1)


@pytest.mark.parametrize("folds", [True, False])
@pytest.mark.parametrize("weights", ["int8", "int4", "float8e4m3fn"])
def test_many_kinds_of_operator(folds, weights, tmp_path):
    torch.manual_seed(0)
    model = exported(Mixed(), folds=folds)
    sim = quant.QuantizationSimModel(model, param_type=weights, activation_type="int16")
    quant.apply_gptq(sim, CALIB[:2])
    quant.apply_bias_correction(sim, CALIB[:2])
    sim.compute_encodings(CALIB)
    harm = error(logits(sim), runtime_logits(model))
    assert 1e-4 < harm < 0.2
    assert error(runtime_logits(sim.to_onnx_qdq()), logits(sim)) < 0.3 * harm
    sim.export(tmp_path, "m", encoding_version="2.0.0")
    assert (
        error(runtime_logits(quant.encodings_to_onnx_qdq(tmp_path / "m.onnx", tmp_path / "m.encodings")), logits(sim))
        < 0.3 * harm
    )


def test_freezing_excluding_and_changing_one_quantizer(model):
    sim = calibrated(model)
    frozen, other = sim.qc_quantize_op_dict["x"], sim.qc_quantize_op_dict["logits"]
    frozen.freeze_encodings()
    before = frozen.get_encodings(), other.get_encodings()
    sim.compute_encodings(lambda session, factor: session.run(None, {"x": CALIB[0]["x"] * factor}), 3)
    assert frozen.get_encodings() == before[0] and other.get_encodings() != before[1]
    with pytest.raises(planish.UsageError, match="frozen"):
        frozen.set_bitwidth(4)
    other.set_bitwidth(2)
    assert len(np.unique(logits(sim))) <= 4
    sim.exclude_nodes(node.name for node in model.graph.node)
    frozen.enabled = False
    assert error(logits(sim), runtime_logits(model)) < 1e-5


def test_a_runtime_config(model, tmp_path):
    config = {
        "defaults": {"ops": {"is_output_quantized": "True"}, "params": {"is_quantized": "True"}},
        "params": {"bias": {"is_quantized": "False"}},
        "op_type": {
            "Relu": {"encoding_constraints": {"min": 0.0, "max": 6.0}},
            "Gemm": {"per_channel_quantization": "true"},
        },
        "supergroups": [{"op_list": ["Conv", "Add", "Relu"]}],
        "model_input": {},
        "model_output": {},
    }
    path = tmp_path / "config.json"
    path.write_text("\ufeff" + json.dumps(config))
    sim = calibrated(model, config_file=path)
    assert not {"x", "/branch/branch.2/Conv_output_0", "/Add_output_0"} & enabled(sim)
    assert sim.qc_quantize_op_dict["/stem/stem.0/Conv_output_0"].get_encodings()[0].max == pytest.approx(6)
    weight = sim.qc_quantize_op_dict["head.1.weight"]
    assert len(weight.get_encodings()) == 32 and not weight.use_symmetric_encodings
    config["op_type"]["Gemm"] = {"per_chanel_quantization": "True"}
    path.write_text(json.dumps(config))
    with pytest.raises(planish.Error, match=r"config\.json.*op_type\.Gemm\.per_chanel_quantization"):
        quant.QuantizationSimModel(model, config_file=path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "nothing to calibrate on"),
        ([{"x": digits.IMAGES[:0]}], "'x' is empty"),
        ([{"x": digits.IMAGES[:4, 0]}], r"f32\[4, 8, 8\], but the model takes .* for 'x'"),
        ([{"x": digits.IMAGES[:4].astype(np.int64)}], r"i64.* for 'x'"),
        ([{"x": digits.IMAGES[:4] * np.nan}], "NaN in 'x'"),
        ([{"y": digits.IMAGES[:4]}], "no input called 'y'"),
        ([digits.IMAGES[:4]], "dict of arrays"),
    ],
)
def test_bad_data_is_refused_by_name_and_changes_nothing(model, data, message):
    sim = calibrated(model)
    before = logits(sim)
    with pytest.raises(planish.Error, match=message):
        sim.compute_encodings(data)
    with pytest.raises(planish.Error, match=message if data else "needs samples"):
        quant.apply_seq_mse(sim, data)
    assert np.array_equal(logits(sim), before)


def test_calibration_keeps_no_sample(model):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    sim = quant.QuantizationSimModel(model, quant_scheme="tf_enhanced")
    sizes = []
    with quant.compute_encodings(sim):
        for _ in range(100):  # their activations take 700 MB
            sim.session.run(None, JUDGED)
            sizes.append(resident())
    assert sizes[-1] - sizes[10] < 10e6


def test_samples_may_differ_in_shape():
    text = '<ir_version: 9, opset_import: ["": 17]> m (float[n, m] x) => (float[n, m] y) { y = Tanh (x) }'
    samples = [{"x": np.full((1 + index % 3, 1 + index), index - 100, np.float32)} for index in range(256)]
    (encoding,) = calibrated(onnx.parser.parse_model(text), samples).qc_quantize_op_dict["x"].get_encodings()
    assert (encoding.min, encoding.max) == pytest.approx((-100, 155))


def test_a_transposed_convolution_has_its_channels_on_the_second_axis():
    torch.manual_seed(0)
    layer = nn.ConvTranspose2d(4, 4, 2, bias=False)
    layer.weight.data *= torch.tensor([1, 1e-1, 1e-2, 1e-3]).view(1, 4, 1, 1)
    feed = {"x": torch.randn(8, 4, 3, 3).numpy()}
    sim = calibrated(exported(layer, feed["x"]), [feed])
    sim.qc_quantize_op_dict["logits"].enabled = False
    faintest = layer(torch.tensor(feed["x"])).detach().numpy()[:, 3]
    for result in logits(sim, feed), runtime_logits(sim.to_onnx_qdq(), feed):
        assert error(result[:, 3], faintest) < 0.03


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: entry.update(name="elsewhere"), "no tensor of floats called 'elsewhere'"),
        (lambda entry: entry.update(scale=[0.1, 0.2], offset=[-128, -128]), "takes 16 scales"),
        (lambda entry: entry["scale"].__setitem__(0, 0), "above 0"),
        (lambda entry: entry["offset"].__setitem__(0, 5), "none of its codes"),
        (lambda entry: entry.pop("scale"), "cannot read the encoding"),
        (lambda entry: entry.update(bw=40), "int40"),
        (lambda entry: entry.update(bw=2**32 + 8), ": 4294967304 is not a whole number in range"),
        (lambda entry: entry.update(block_size=7), "blocks of 7"),
    ],
)
def test_bad_encodings_are_refused_and_change_nothing(model, tmp_path, change, message):
    sim = calibrated(model)
    before = logits(sim)
    sim.export(tmp_path, "m", export_model=False)
    encodings = json.loads((tmp_path / "m.encodings").read_text())
    change(encodings["param_encodings"][0])
    with pytest.raises(planish.Error, match=message):
        quant.load_encodings_to_sim(sim, encodings, strict=False)
    assert np.array_equal(logits(sim), before)


def test_running_before_calibrating_is_an_error(model):
    with pytest.raises(planish.Error, match="x has no range yet"):
        logits(quant.QuantizationSimModel(model))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: [entry.update(axis=1) for entry in file["encodings"] if "axis" in entry], "along axis 1"),
        (lambda file: file.update(encodings=[]), "holds no encodings"),
        (lambda file: file.update(params_encodings=[]), "params_encodings"),
        (lambda file: file.update(version="9.0.0"), "9.0.0"),
    ],
)
def test_encodings_that_would_be_misread_are_refused(model, tmp_path, damage, message):
    calibrated(model).export(tmp_path, "m", encoding_version="2.0.0")
    file = json.loads((tmp_path / "m.encodings").read_text())
    damage(file)
    with pytest.raises(planish.Error, match=message):
        quant.load_encodings_to_sim(quant.QuantizationSimModel(model), file)


def test_encodings_from_after_folding_get_a_warning(tmp_path, capfd):
    model = exported(digits.network(), folds=False)
    folded = exported(digits.network(), folds=False)
    quant.fold_all_batch_norms_to_weight(folded)
    calibrated(folded).export(tmp_path, "m")
    quant.encodings_to_onnx_qdq(model, tmp_path / "m.encodings")
    assert "says nothing of the batch norm" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"op_type": {"conv": {}}}, "spells conv as Conv"),
        ({"params": {"weights": {}}}, "'weights' is no role"),
        ({"op_type": {"Relu": {"encoding_constraints": {"min": 5, "max": -5}}}}, "not below its max"),
    ],
)
def test_a_slip_in_a_config_is_refused(model, tmp_path, section, message):
    (tmp_path / "c.json").write_text(json.dumps({"defaults": {}} | section))
    with pytest.raises(planish.Error, match=message):
        quant.QuantizationSimModel(model, config_file=tmp_path / "c.json")


def test_an_export_needs_no_data_file_of_its_source(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17, "local": 1]>
        m (float[n, 2] x) => (float[n, 2] y) {
            w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
            h = MatMul (x, w)
            top = ReduceMax <keepdims = 0> (x)
            c = Cast <to = 9> (top)
            z = If (c) <then_branch = a () => (float[n, 2] p) <float[2] b = {5, 6}> { p = Add (h, b) },
                        else_branch = e () => (float[n, 2] q) { q = Neg (h) }>
            y = local.Scale (z)
        }
        <domain: "local", opset_import: ["": 17]>
        Scale (i) => (o) { k = Constant <value = float[2] {7, 8}> ()  o = Mul (i, k) }"""
    )
    x = np.random.default_rng(1).normal(size=(8, 2)).astype(np.float32)
    with open(tmp_path / "w.bin", "wb") as data:
        for tensor in (
            model.graph.node[0].attribute[0].t,
            model.graph.node[4].attribute[0].g.initializer[0],
            model.functions[0].node[0].attribute[0].t,
        ):
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="w.bin")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            tensor.external_data.add(key="length", value=str(data.write(np.float32(tensor.float_data).tobytes())))
            tensor.ClearField("float_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    sim = calibrated(tmp_path / "m.onnx", [{"x": x}])
    sim.export(tmp_path / "out", "m")
    (tmp_path / "w.bin").unlink()
    actual = onnxruntime.InferenceSession(tmp_path / "out/m.onnx").run(None, {"x": x})[0]
    np.testing.assert_allclose(actual, (x @ [[1, 2], [3, 4]] + [5, 6]) * [7, 8], atol=1e-4)  # f32 sums of up to 100
