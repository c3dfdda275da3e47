"""Puts one ONNX file through aimet-onnx or planish.onnx, by the same calls, and scores it against the float model.

    bench/simulation.py DATA resnet18 --library aimet --weights int4 --methods seqmse,adaround --steps 500

Run it with a Python that has requirements-aimet.txt. Each case's outputs are kept, and set against those of the others.
"""

import argparse
import csv
import importlib
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

MODELS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
WORK = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "planish" / "simulation"
BATCH = 8
CALIBRATED = 128
HIGHEST_MASK = -5000

Arrays = dict[str, NDArray[Any]]


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs).logits


def table(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]


def source(name: str, data: Path) -> tuple[Any, Arrays]:
    """The model, and all its samples with their labels: first those to calibrate on."""
    transformers = importlib.import_module("transformers")
    if name == "distilbert":
        rows = table(data / "sst2/train.tsv")[:CALIBRATED] + table(data / "sst2/dev.tsv")
        tokens = transformers.AutoTokenizer.from_pretrained(MODELS[name])(
            [row["sentence"] for row in rows], padding="max_length", truncation=True, max_length=48, return_tensors="np"
        )
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            MODELS[name], attn_implementation="eager"
        )
        labels = np.array([int(row["label"]) for row in rows])
        return Logits(model), {key: tokens[key] for key in ("input_ids", "attention_mask")} | {"labels": labels}
    rows = table(data / "imagenet/labels.tsv")
    images = (importlib.import_module("PIL.Image").open(data / "imagenet" / row["file"]) for row in rows)
    if name == "resnet18":
        timm = importlib.import_module("timm")
        model = timm.create_model(MODELS[name].removeprefix("timm/"), pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
        pixels = [transform(image).numpy() for image in images]
    else:
        model = Logits(
            transformers.AutoModelForImageClassification.from_pretrained(MODELS[name], attn_implementation="eager")
        )
        processor = transformers.AutoImageProcessor.from_pretrained(MODELS[name])
        pixels = [processor(image, return_tensors="pt")["pixel_values"][0].numpy() for image in images]
    return model, {"pixels": np.stack(pixels), "labels": np.array([int(row["class"]) for row in rows])}


def prepare(name: str, data: Path, folder: Path) -> None:
    model, samples = source(name, data)
    inputs = [key for key in samples if key != "labels"]
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model.eval(),
        tuple(torch.tensor(samples[key][:2]) for key in inputs),
        folder / "float.onnx",
        input_names=inputs,
        output_names=["logits"],
        dynamic_axes={key: {0: "batch"} for key in inputs},
        opset_version=20,
        dynamo=False,
    )
    np.savez(folder / "calib.npz", allow_pickle=False, **{key: samples[key][:CALIBRATED] for key in inputs})
    np.savez(folder / "data.npz", allow_pickle=False, **{key: array[CALIBRATED:] for key, array in samples.items()})


def batches(path: Path, count: int) -> list[Arrays]:
    arrays = {key: array[:count] for key, array in np.load(path).items() if key != "labels"}
    size = len(next(iter(arrays.values())))
    return [{key: array[first : first + BATCH] for key, array in arrays.items()} for first in range(0, size, BATCH)]


def logits_of(session: Any, data: list[Arrays]) -> NDArray[np.float64]:
    return np.concatenate([session.run(None, batch)[0] for batch in data]).astype(np.float64)


def quantized(arguments: argparse.Namespace, folder: Path) -> tuple[Any, float]:
    library = importlib.import_module("aimet_onnx" if arguments.library == "aimet" else "planish.onnx")
    model = onnx.load(folder / "float.onnx")
    data = batches(folder / "calib.npz", arguments.samples)
    start = time.perf_counter()
    sim = library.QuantizationSimModel(
        model, param_type=arguments.weights, quant_scheme=arguments.scheme, config_file=arguments.config
    )
    for method in filter(None, arguments.methods.split(",")):
        if method in ("seqmse", "gptq", "bias_correction"):
            getattr(library, "apply_seq_mse" if method == "seqmse" else f"apply_{method}")(sim, data)
        else:
            getattr(library, f"apply_{method}")(sim, data, num_iterations=arguments.steps)
    sim.compute_encodings(data)
    # Neither library does this unasked, and without it a padded text is noise.
    for quantizer in sim.qc_quantize_op_dict.values():
        if quantizer.enabled and quantizer.get_encodings()[0].min < HIGHEST_MASK:
            quantizer.enabled = False
    return sim, time.perf_counter() - start


def divergences(reference: NDArray[np.float64], logits: NDArray[np.float64]) -> NDArray[np.float64]:
    expected, found = (torch.log_softmax(torch.tensor(each), -1) for each in (reference, logits))
    return np.asarray((expected.exp() * (expected - found)).sum(-1))


def estimate(values: NDArray[Any]) -> str:
    return f"{values.mean():.4f} ± {values.std(ddof=1) / np.sqrt(len(values)):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds imagenet/ and sst2/")
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--library", choices=["aimet", "planish"], default="planish")
    parser.add_argument("--weights", default="int8")
    parser.add_argument("--methods", default="")
    parser.add_argument("--scheme", default="min_max")
    parser.add_argument("--config")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--samples", type=int, default=CALIBRATED, help="to calibrate on")
    parser.add_argument("--judged", type=int, default=872)
    parser.add_argument("--onnxruntime", action="store_true", help="also run the QDQ file there")
    arguments = parser.parse_args()

    folder = WORK / arguments.model
    if not (folder / "data.npz").exists():
        prepare(arguments.model, arguments.data, folder)
    judged = batches(folder / "data.npz", arguments.judged)
    labels = np.load(folder / "data.npz")["labels"][: arguments.judged]
    kept = folder / f"logits-{arguments.judged}"
    kept.mkdir(exist_ok=True)
    if not (kept / "float.npy").exists():
        np.save(kept / "float.npy", logits_of(onnxruntime.InferenceSession(folder / "float.onnx"), judged))
    reference = np.load(kept / "float.npy")

    sim, seconds = quantized(arguments, folder)
    keys = ("library", "weights", "methods", "scheme", "config", "steps", "samples")
    case = "-".join(Path(str(getattr(arguments, key))).name for key in keys)
    sim.export(str(folder), case, export_model=False, encoding_version="1.0.0")
    logits = logits_of(sim.session, judged)
    harm = divergences(reference, logits)
    result = {
        "case": f"{arguments.model} {case}",
        "seconds": round(seconds, 1),
        "kl": estimate(harm),
        "agreement": estimate(logits.argmax(1) == reference.argmax(1)),
        "accuracy_drop": estimate((reference.argmax(1) == labels).astype(float) - (logits.argmax(1) == labels)),
    }
    for other in sorted(kept.glob(f"aimet-{arguments.weights}-*.npy")):
        result[f"kl less that of {other.stem}"] = estimate(harm - divergences(reference, np.load(other)))
    if arguments.onnxruntime:
        theirs = logits_of(onnxruntime.InferenceSession(sim.to_onnx_qdq().SerializeToString()), judged)
        result["onnxruntime_agreement"] = estimate(theirs.argmax(1) == logits.argmax(1))
        result["onnxruntime_equal_logits"] = estimate(np.asarray(np.isclose(theirs, logits).all(1)))
    np.save(kept / f"{case}.npy", logits)
    print(json.dumps(result, ensure_ascii=False))


if __name__ == "__main__":
    main()
