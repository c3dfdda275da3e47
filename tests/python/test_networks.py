"""Quantizing and evaluating models that are no language models."""

import csv

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import tokenizers
import torch
import torchvision.transforms.functional as pictures
from onnx import parser
from PIL import Image, PngImagePlugin
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL_IMAGES = "size=16,fit=stretch,scale=1/255,mean=0.5,std=0.25,layout=nchw"


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def export(module, example, path, axes=None):
    names = {"input_names": ["x"], "output_names": ["logits"], "dynamic_axes": {"x": axes or {}}}
    torch.onnx.export(module.eval(), (torch.as_tensor(example),), path, dynamo=False, **names)
    return path


def outputs_of(planish, model, **feed):
    inputs = []
    for name, value in feed.items():
        np.save(planish.scratch / f"{name}.npy", value)
        inputs += ["--input", f"{name}={planish.scratch}/{name}.npy"]
    planish("run", model, *inputs, "-o", planish.scratch / "out.npz")
    with np.load(planish.scratch / "out.npz") as outputs:
        return dict(outputs)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(24, 24, 3, 1, 1), nn.ReLU(), nn.Conv2d(24, 24, 1))

    def forward(self, x):
        return torch.relu(x + self.body(x))


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    torch.manual_seed(1)
    layers = [nn.Conv2d(3, 24, 3, 2, 1), nn.ReLU(), Residual(), nn.Conv2d(24, 24, 3, groups=24)]
    layers += [nn.Conv2d(24, 32, 3, 2), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, 3)]
    path = tmp_path_factory.mktemp("cnn") / "cnn.onnx"
    return export(nn.Sequential(*layers), normal(1, 3, 16, 16), path, {0: "n", 2: "h", 3: "w"})


@pytest.fixture
def samples(tmp_path):
    np.savez_compressed(tmp_path / "samples.npz", x=normal(40, 3, 16, 16))
    return tmp_path / "samples.npz"


# Each layer rounds both sides to about a part in 200, and five in a row add up to about 1%.
INT8_ERROR = 0.02


@pytest.mark.parametrize(
    ("flags", "activations"),
    [([], "int8"), (["--calib"], "int8-static"), (["--activations", "int8", "--calib"], "int8")],
)
def test_int8_convolutions_at_any_size(planish, cnn, samples, tmp_path, flags, activations):
    out = tmp_path / "out.planish"
    report = planish.json("quantize", cnn, "-o", out, *flags, *([samples] if flags else []))
    assert planish.json("inspect", out)["recipe"]["activations"] == activations
    assert (report["calibration_samples"], report["count"]) == ((32, 8) if flags else (0, 0))
    assert report["relative_error"] < INT8_ERROR if flags else "not measured" in report["verdict"]
    program = planish("inspect", out, "--ir", "program").stdout
    assert program.count("Conv int8 x int8") == 4 and "Linear int8 x int8" in program
    assert program.count("= Reduce") == (9 if activations == "int8" else 1)  # one is the model's own

    x = normal(3, 3, 21, 18, seed=2)
    expected = onnxruntime.InferenceSession(cnn).run(None, {"x": x})[0]
    actual = outputs_of(planish, out, x=x)["logits"]
    assert relative_error(actual, expected) < INT8_ERROR
    np.testing.assert_allclose(outputs_of(planish, out, x=x[1:2])["logits"], actual[1:2], 0, 1e-6)

    # Another order of sums flips a few codes.
    planish("export", out, "-o", tmp_path / "out.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, {"x": x})[0]
    assert relative_error(exported, actual) < INT8_ERROR / 10


@pytest.mark.parametrize(
    ("flags", "error"), [(["--weights", "f16"], 1e-3), (["--weights", "int4"], 0.15), (["--bits", "14"], 0.15)]
)
def test_other_types_and_budgets(planish, cnn, samples, tmp_path, flags, error):
    report = planish.json("quantize", cnn, "-o", tmp_path / "out.planish", "--data", samples, *flags)
    assert 0 < report["relative_error"] < error and report["latency_ms"] > 0
    assert "--bits" not in flags or report["bits_per_weight"] <= 14


def test_nothing_is_judged_on_what_it_was_calibrated_on(planish, cnn, samples, tmp_path):
    out = tmp_path / "out.planish"
    assert "is calibrated on" in planish.error("quantize", cnn, "-o", out, "--calib", samples, "--data", samples)
    report = planish.json("quantize", cnn, "-o", out, "--calib", samples, "--data", samples, "--effort", "quick")
    assert (report["calibration_samples"], report["count"]) == (32, 8)
    # Only 8 were not calibrated on, so any 9 hold one that was.
    assert "flatters" in planish("eval", out, "--reference", cnn, "--data", samples, "--limit", 9).stderr


def test_what_is_missing_or_wrong_is_named(planish, cnn, tmp_path):
    def error(*flags, status=1):
        return planish.error("quantize", cnn, "-o", tmp_path / "out.planish", *flags, status=status)

    assert "--calib" in error("--activations", "int8-static", status=2)
    assert "--preprocess size=" in error("--calib", tmp_path, status=2)
    assert "lacks scale, std" in error("--preprocess", "size=16,crop,mean=0,layout=nchw", status=2)
    assert "no JPEG or PNG" in error("--calib", tmp_path, "--preprocess", SMALL_IMAGES)
    Image.new("RGB", (40, 40)).save(tmp_path / "a.jpg")
    assert "takes f32[n, 3, h, w]" in error("--calib", tmp_path, "--preprocess", SMALL_IMAGES.replace("nchw", "nhwc"))
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-9])
    assert "a.jpg" in error("--calib", tmp_path, "--preprocess", SMALL_IMAGES)
    for tensors, cause in [
        ({"a": normal(2), "b": normal(2)}, "no 'x'"),
        ({"x": normal(2, 3, 16, 16) * np.nan}, "NaN"),
        ({"x": np.zeros((2, 3, 16, 16), np.uint8)}, "u8"),
        ({"x": normal(0, 3, 16, 16)}, "no samples"),
        ({"x": normal(2, 3, 16, 16), "labels": [1]}, "labels of shape [1]"),
    ]:
        np.savez(tmp_path / "bad.npz", **tensors)
        assert cause in error("--calib", tmp_path / "bad.npz")
    (tmp_path / "bad.npz").write_bytes((tmp_path / "bad.npz").read_bytes()[:-9])
    assert "bad.npz is damaged" in error("--calib", tmp_path / "bad.npz")
    assert not (tmp_path / "out.planish").exists()


def letterboxed(image):
    canvas = Image.new("RGB", (32, 32), (114, 114, 114))
    canvas.paste(image.resize((32, 21), Image.BILINEAR), (0, 5))
    return canvas


@pytest.mark.parametrize("extension", ["jpg", "png"])
@pytest.mark.parametrize(
    ("settings", "prepare"),
    [
        ("fit=crop,resize=37", lambda image: pictures.center_crop(pictures.resize(image, 37), 32)),
        ("fit=stretch,filter=bicubic", lambda image: image.resize((32, 32), Image.BICUBIC)),
        ("letterbox,fill=114", letterboxed),
    ],
)
def test_images_are_prepared_as_by_pil(planish, tmp_path, settings, prepare, extension):
    (tmp_path / "images").mkdir()
    path = tmp_path / f"images/a.{extension}"
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))  # linear, which PIL ignores
    Image.fromarray(np.random.default_rng(1).integers(0, 256, (67, 101, 3), np.uint8)).save(path, pnginfo=chunks)
    expected = (np.float32(prepare(Image.open(path)))[None, :, :, ::-1] / 255 - np.float32([0.4, 0.5, 0.6])) / 0.2
    header = '<ir_version: 9, opset_import: ["": 17]> m (float[1, 32, 32, 3] x) => (float[1, 32, 32, 3] y)'
    onnx.save(parser.parse_model(header + "{ y = Identity (x) }"), tmp_path / "seen.onnx")
    fixed = parser.parse_model(header + "{ y = Identity (expected) }")
    fixed.graph.initializer.append(onnx.numpy_helper.from_array(expected, "expected"))
    onnx.save(fixed, tmp_path / "fixed.onnx")
    settings += ",size=32,scale=1/255,mean=0.4,0.5,0.6,std=0.2,channels=bgr,layout=NHWC"
    flags = ["--reference", tmp_path / "fixed.onnx", "--data", tmp_path / "images", "--preprocess", settings]
    # PIL's fixed-point weights move one pixel in a hundred by one level.
    assert planish.json("eval", tmp_path / "seen.onnx", *flags)["results"][0]["relative_error"] < 0.003


def test_labelled_folders(planish, cnn, tmp_path):
    pixels = np.random.default_rng(1).integers(0, 256, (12, 16, 16, 3), np.uint8)
    x = (np.float32(pixels).transpose(0, 3, 1, 2) / 255 - 0.5) / 0.25
    labels = np.arange(12) % 3
    expected = np.mean(onnxruntime.InferenceSession(cnn).run(None, {"x": x})[0].argmax(1) == labels)
    folder = tmp_path / "images"
    names = [f"{['ant', 'bee', 'cat'][label]}/{index}.PNG" for index, label in enumerate(labels)]
    for name, image in zip(names, pixels, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    assert (
        planish.json("eval", cnn, "--data", folder, "--preprocess", SMALL_IMAGES)["results"][0]["accuracy"] == expected
    )

    # The file keeps its preprocessing, and a table comes before the folders' names.
    planish("quantize", cnn, "--weights", "f32", "--preprocess", SMALL_IMAGES, "-o", tmp_path / "out.planish")
    choices = outputs_of(planish, cnn, x=x)["logits"].argmax(1)
    rows = [f"{name}\t{choice}\n" for name, choice in zip(names, choices, strict=True)]
    (folder / "labels.tsv").write_text("File\tClass\n" + "".join(rows))
    result = planish.json("eval", tmp_path / "out.planish", "--data", folder, "--limit", 5)["results"][0]
    assert (result["accuracy"], result["count"]) == (1, 5)

    (folder / "labels.tsv").write_text("file\tclass\n" + "".join(rows[1:]))
    assert "ant/0.PNG has no label" in planish.error("eval", tmp_path / "out.planish", "--data", folder)
    (folder / "labels.tsv").unlink()
    (folder / "cat").rename(folder / "bee/cat")
    assert "2 folders and the model has 3" in planish.error("eval", tmp_path / "out.planish", "--data", folder)


def ranks(values):
    return np.array([(np.sum(values < value) + np.sum(values <= value)) / 2 for value in values])


def spearman(a, b):
    return np.corrcoef(ranks(a), ranks(b))[0, 1]


@pytest.mark.parametrize("classes", [1, 4])
def test_labelled_tables_with_a_fixed_batch(planish, tmp_path, classes):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, classes))
    model = export(module, normal(3, 12), tmp_path / "m.onnx")
    x, labels = normal(50, 12), np.random.default_rng(2).integers(0, 4, 50)
    with open(tmp_path / "rows.csv", "w") as file:
        csv.writer(file).writerows([["label", *"abcdefghijkl"], *np.column_stack([labels, x])])
    scores = module(torch.from_numpy(x)).detach().numpy()
    result = planish.json("eval", model, "--data", tmp_path / "rows.csv")["results"][0]
    if classes == 1:
        assert result["spearman"] == pytest.approx(spearman(scores[:, 0], labels))
    else:
        assert result["accuracy"] == np.mean(scores.argmax(1) == labels)
    report = planish.json("quantize", model, "--calib", tmp_path / "rows.csv", "-o", tmp_path / "out.planish")
    assert report["count"] == 10 and report["types"] == {"int8": 1}


def test_loops_and_further_outputs_survive(planish, tmp_path):
    torch.manual_seed(1)
    model = export(nn.LSTM(40, 48, 2), normal(4, 1, 40), tmp_path / "m.onnx", {0: "length", 1: "batch"})
    np.savez(tmp_path / "runs.npz", normal(20, 6, 2, 40))
    report = planish.json("quantize", model, "--calib", tmp_path / "runs.npz", "-o", tmp_path / "out.planish")
    assert 0 < report["relative_error"] < INT8_ERROR
    planish("export", model, "-o", tmp_path / "plain.planish")
    x = normal(9, 3, 40, seed=2)
    expected = outputs_of(planish, model, x=x)
    np.testing.assert_equal(outputs_of(planish, tmp_path / "plain.planish", x=x), expected)


def save_graph(path, signature, body, **constants):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> m {signature} {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)
    return path


def scores_of(planish, model, data, *flags):
    return planish.json("eval", model, "--data", data, *flags)["results"][0]


def test_a_number_that_passes_through_zero_has_a_modest_error(planish, tmp_path):
    same = save_graph(tmp_path / "a.onnx", "(float[n, 1] x) => (float[n, 1] y)", "y = Identity (x)")
    off = save_graph(tmp_path / "b.onnx", "(float[n, 1] x) => (float[n, 1] y)", "y = Add (x, c)", c=np.float32([0.01]))
    np.savez(tmp_path / "x.npz", x=np.float32([[1e-6], [2], [-2], [0]]))
    error = scores_of(planish, off, tmp_path / "x.npz", "--reference", same)["relative_error"]
    assert error == pytest.approx(0.01 / np.sqrt(2), rel=1e-4)


@pytest.mark.parametrize(("shape", "agreement"), [((4, 1, 1), 0), ((1, 1, 4), 0), ((4, 5, 6), None)])
def test_class_scores_with_four_axes(planish, tmp_path, shape, agreement):
    signature = "(float[n, c, h, w] x) => (float[n, c, h, w] logits)"
    same = save_graph(tmp_path / "a.onnx", signature, "logits = Identity (x)")
    other = save_graph(tmp_path / "b.onnx", signature, "logits = Neg (x)")
    np.savez(tmp_path / "x.npz", x=normal(5, *shape))
    assert scores_of(planish, other, tmp_path / "x.npz", "--reference", same).get("top1_agreement") == agreement


def test_a_first_axis_that_is_not_the_samples_is_noticed(planish, cnn, samples, tmp_path):
    def warns(model, data):
        return "first axis" in planish("eval", model, "--reference", model, "--data", data).stderr

    np.savez(tmp_path / "x.npz", x=normal(3, 8))
    over_time = save_graph(
        tmp_path / "a.onnx", "(float[t, 8] x) => (float[t, 8] y)", "y = CumSum (x, axis)", axis=np.array(0)
    )
    whole = save_graph(tmp_path / "b.onnx", "(float[3, 8] x) => (float[1, 8] y)", "y = ReduceMax <axes = [0]> (x)")
    assert warns(over_time, tmp_path / "x.npz") and warns(whole, tmp_path / "x.npz") and not warns(cnn, samples)


def test_a_limit_does_not_quietly_score_one_class(planish, tmp_path):
    signature = "(uint8[1, 3, 1, 1] x) => (float[1, 3] y)"
    model = save_graph(tmp_path / "m.onnx", signature, "f = Cast <to = 1> (x) y = Flatten (f)")
    for index in range(60):
        (tmp_path / f"images/{index % 3}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (1, 1), "red").save(tmp_path / f"images/{index % 3}/{index}.png")
    settings = "size=1,stretch,scale=1,mean=0,std=1,layout=nchw"
    assert 0 < scores_of(planish, model, tmp_path / "images", "--preprocess", settings, "--limit", 20)["accuracy"] < 0.7
    np.savez(tmp_path / "x.npz", x=np.zeros((60, 3, 1, 1), np.uint8), labels=np.arange(60) // 20)
    assert "sorted by label" in planish("eval", model, "--data", tmp_path / "x.npz", "--limit", 30).stderr
    assert "sorted by label" not in planish("eval", model, "--data", tmp_path / "x.npz").stderr

    flags = ["--data", tmp_path / "images", "--preprocess", settings.replace("std=1", "std=256")]
    assert "do not fit 'x'" in planish.error("eval", model, *flags, status=2)


def test_a_verdict_holds_at_its_bound(planish, tmp_path):
    weights = np.ones((16, 2), np.float32)
    weights[0, 1] += 1e-5  # which f16 loses
    weights[1, 0] = 2
    model = save_graph(tmp_path / "m.onnx", "(float[n, 16] x) => (float[n, 2] y)", "y = MatMul (x, w)", w=weights)
    np.savez(tmp_path / "x.npz", x=np.eye(16, dtype=np.float32)[[0] + 19 * [1]])
    flags = ["--weights", "f16", "--data", tmp_path / "x.npz", "-o", tmp_path / "out.planish"]
    report = planish.json("quantize", model, *flags)
    assert report["top1_agreement"] == 0.95 and report["verdict"].startswith("close")


@pytest.mark.parametrize("flags", [[], ["--config", "default"]], ids=["plain", "fixed grids"])
@pytest.mark.parametrize("output", ["m.planish", "m.onnx"])
class TestAwkwardGraphs:
    @pytest.fixture
    def check(self, planish, tmp_path, flags, output):
        def check_each_output(model, x, gap=0.03):
            """Each channel counts alone, so that a loud one cannot hide the loss of a faint one."""
            np.savez(tmp_path / "x.npz", x=x)
            report = planish.json("quantize", model, "--calib", tmp_path / "x.npz", *flags, "-o", tmp_path / output)
            results = [outputs_of(planish, tmp_path / output, x=x)["y"]]
            if output == "m.onnx":
                results += onnxruntime.InferenceSession(tmp_path / output).run(None, {"x": x})
            expected = onnxruntime.InferenceSession(model).run(None, {"x": x})[0]
            for actual in results:
                assert max(map(relative_error, actual.swapaxes(0, 1), expected.swapaxes(0, 1))) < gap
            return report

        return check_each_output

    def test_weights_behind_a_cast_with_a_shared_bias(self, check, tmp_path):
        body = """w = Cast <to = 1> (half)
            a = Gemm <transB = 1> (x, w, b)
            y = Gemm <transB = 1> (a, v, b)"""
        constants = {"half": np.float16(normal(32, 32) / 500), "v": normal(32, 32, seed=2), "b": normal(32) / 50}
        model = save_graph(tmp_path / "a.onnx", "(float[n, 32] x) => (float[n, 32] y)", body, **constants)
        assert check(model, normal(100, 32, seed=3), 0.06)["types"] == {"int8": 1}

    def test_tiny_weights_with_an_ordinary_bias(self, check, tmp_path):
        weights, bias = normal(8, 32) / 8, np.ones(8, np.float32)
        weights[0] *= 1e-9
        signature, body = "(float[n, 32] x) => (float[n, 8] y)", "y = Gemm <transB = 1> (x, w, b)"
        check(save_graph(tmp_path / "a.onnx", signature, body, w=weights, b=bias), normal(100, 32, seed=2))

    def test_a_detectors_scores_beside_its_pixel_coordinates(self, check, tmp_path):
        body = """places = MatMul (x, w)
            boxes = Mul (places, side)
            logits = MatMul (x, v)
            scores = Sigmoid (logits)
            y = Concat <axis = 1> (boxes, scores)"""
        constants = {"w": normal(32, 4) / 6, "v": normal(32, 8, seed=2) / 6, "side": np.float32([640])}
        model = save_graph(tmp_path / "a.onnx", "(float[n, 32] x) => (float[n, 12] y)", body, **constants)
        check(model, normal(100, 32, seed=3))


def test_a_slower_result_is_called_slower(planish, tmp_path):
    """Whichever is faster here, the verdict must agree with the times."""
    signature = "(float[n, 16] x) => (float[n, 2] y)"
    model = save_graph(tmp_path / "m.onnx", signature, "y = MatMul (x, w)", w=normal(16, 2))
    report = planish.json("quantize", model, "-o", tmp_path / "out.planish")
    assert report["latency_ms"] > 0 and report["source_latency_ms"] > 0
    assert ("runs slower" in report["verdict"]) == (report["latency_ms"] > 1.1 * report["source_latency_ms"])


def test_a_fault_in_a_preprocess_file_names_the_file(planish, cnn, tmp_path):
    (tmp_path / "mine.txt").write_text("size=16")
    assert "mine.txt" in planish.error("quantize", cnn, "--preprocess", "mine.txt", status=2, cwd=tmp_path)


def test_a_feature_is_not_taken_for_the_label(planish, tmp_path):
    model = save_graph(tmp_path / "m.onnx", "(float[n, 2] x) => (float[n, 2] y)", "y = Identity (x)")
    (tmp_path / "t.csv").write_text("age,class,target\n0,1,1\n0,1,1\n2,1,0\n")
    assert scores_of(planish, model, tmp_path / "t.csv")["accuracy"] == 1
    (tmp_path / "t.csv").write_text("age,score,y\n0,1,1\n")
    assert "score and y" in planish.error("eval", model, "--data", tmp_path / "t.csv")
    model = save_graph(tmp_path / "m.onnx", "(float[n] x, float[n] y) => (float[n] z)", "z = Add (x, y)")
    (tmp_path / "t.csv").write_text("x,y\n0,1\n1,2\n2,3\n3,4\n")
    assert "no labels" in planish.error("eval", model, "--data", tmp_path / "t.csv")


def published(repository, file):
    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


@pytest.mark.parametrize("weights", ["int4", "int8"])
@pytest.mark.parametrize("kernel", [1, 3])
def test_errors_of_a_filter_cancel_without_data(planish, tmp_path, weights, kernel):
    torch.manual_seed(1)
    module = nn.Conv2d(80, 64, kernel, bias=False)
    noise = normal(1, 80, 12, 12)
    smooth = 1 + 0.2 * noise
    model = export(module, noise, tmp_path / "m.onnx")

    def errors(name, *flags):
        planish("quantize", model, "-o", tmp_path / name, "--weights", weights, *flags)
        expected = [module(torch.from_numpy(x)).detach().numpy() for x in (smooth, noise)]
        actual = [outputs_of(planish, tmp_path / name, x=x)["logits"] for x in (smooth, noise)]
        return np.array(list(map(relative_error, actual, expected)))

    on_smooth, on_noise = errors("default.planish") / errors("plain.planish", "--method", "rtn")
    assert on_smooth < 0.6 and on_noise < 1.15


def test_generated_pictures_reveal_a_large_channel(planish, tmp_path):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 1))
    with torch.no_grad():
        module[0].bias[0] = 100
        module[2].bias -= 100 * module[2].weight[:, 0, 0, 0]
    x = normal(1, 3, 16, 16)
    model = export(module, x, tmp_path / "m.onnx")
    expected = module(torch.from_numpy(x)).detach().numpy()

    def quantized(name, *flags):
        report = planish.json("quantize", model, "-o", tmp_path / name, "--preprocess", SMALL_IMAGES, *flags)
        return report["calibration_samples"], outputs_of(planish, tmp_path / name, x=x)["logits"]

    count, first = quantized("first.planish")
    plain_count, plain = quantized("plain.planish", "--method", "rtn")
    assert (count, plain_count) == (48, 0)
    assert relative_error(first, expected) < 0.3 * relative_error(plain, expected)
    np.testing.assert_array_equal(quantized("again.planish", "--method", "gptq")[1], first)


@pytest.mark.parametrize(("colours", "channels"), [(1, 4), (3, 48)], ids=["grey", "wide"])
def test_a_network_that_pictures_do_not_suit(planish, tmp_path, colours, channels):
    layers = [nn.Conv2d(colours, 8, 3), nn.Conv2d(8, channels, 3), nn.Flatten(), nn.Linear(channels * 12 * 12, 3)]
    model = export(nn.Sequential(*layers), normal(1, colours, 16, 16), tmp_path / "m.onnx")
    report = planish.json("quantize", model, "-o", tmp_path / "out.planish", "--preprocess", SMALL_IMAGES)
    assert (
        report["calibration_samples"] == 0
        and planish.json("inspect", tmp_path / "out.planish")["recipe"]["assumed_patches"]
    )


@pytest.mark.full
@pytest.mark.parametrize("is_static", [False, True])
def test_minilm_keeps_its_correlation_on_stsb(planish, data_dir, tmp_path, is_static):
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = tokenizers.Tokenizer.from_file(published(name, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    flags = ["--calib", data_dir / "stsb/dev.tsv"] if is_static else []
    planish("quantize", f"{name}:onnx/model.onnx", "-o", tmp_path / "out.planish", *flags)
    first, second, scores = zip(
        *(line.split("\t") for line in (data_dir / "stsb/test.tsv").read_text().splitlines()[1:]), strict=True
    )

    def embeddings(model, sentences):
        encodings = tokenizer.encode_batch(sentences)
        ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
        states = outputs_of(planish, model, input_ids=ids, attention_mask=mask, token_type_ids=ids * 0)
        sums = (states["last_hidden_state"] * mask[..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    source, result = (
        spearman((embeddings(model, first) * embeddings(model, second)).sum(1), np.float64(scores))
        for model in (f"{name}:onnx/model.onnx", tmp_path / "out.planish")
    )
    print(f"Spearman {source:.4f} before and {result:.4f} after")
    assert source > 0.8 and source - result <= 0.01


@pytest.mark.full
@pytest.mark.parametrize("is_static", [False, True])
def test_resnet18_agrees_on_unseen_images(planish, data_dir, tmp_path, is_static):
    published("timm/resnet18.a1_in1k", "model.safetensors")
    module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    model = export(module, normal(1, 3, 224, 224), tmp_path / "m.onnx", {0: "n"})
    settings = "size=224,crop,resize=235,filter=bicubic,scale=1/255,mean=.485,.456,.406,std=.229,.224,.225,layout=nchw"
    flags = ["--calib" if is_static else "--data", data_dir / "imagenet", "--preprocess", settings]
    report = planish.json("quantize", model, "-o", tmp_path / "out.planish", *flags)
    print({key: report[key] for key in ("top1_agreement", "source_accuracy", "accuracy", "relative_error", "kl")})
    assert report["count"] == 512 and report["top1_agreement"] >= 0.95


def test_probabilities_that_no_longer_sum_to_one_are_not_taken_for_logits(planish, tmp_path):
    signature = "(float[n, 16] x) => (float[n, 16] y)"
    exact = save_graph(tmp_path / "exact.onnx", signature, "y = Softmax (x)")
    short = save_graph(tmp_path / "short.onnx", signature, "p = Softmax (x) y = Mul (p, s)", s=np.float32(0.98))
    np.savez(tmp_path / "data.npz", x=4 * normal(8, 16))
    for model, reference in (short, exact), (exact, short):
        scores = planish.json("eval", model, "--reference", reference, "--data", tmp_path / "data.npz")
        assert scores["results"][0]["kl"] < 1e-5
