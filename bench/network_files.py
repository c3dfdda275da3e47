"""The networks that are timed: their float ONNX files, their samples, and PyTorch's outputs for those."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import checkpoints
from common import CACHE, BenchError, cached

Inputs = dict[str, NDArray[Any]]

LENGTH = 128
CALIBRATION_SAMPLES = 8


@dataclass(frozen=True)
class Network:
    name: str
    # A name on Hugging Face, or one of timm's architectures, which gets seeded random weights.
    source: str
    batches: tuple[int, ...]
    # The name that ONNX Runtime's transformer optimizer knows it by; none for a convolutional network.
    transformer: str | None = None
    heads: int = 0
    width: int = 0

    @property
    def reads_text(self) -> bool:
        return self.transformer == "bert"

    @property
    def folder(self) -> Path:
        return CACHE / "networks" / self.name

    @property
    def onnx(self) -> Path:
        return self.folder / "export" / "model.onnx"

    def calibration(self) -> Inputs:
        return dict(np.load(self.onnx.with_name("calibration.npz")))

    def judged(self) -> Inputs:
        """The inputs that are timed and scored. Calibration never sees them."""
        return dict(np.load(self.onnx.with_name("judged.npz")))

    def expected(self) -> NDArray[np.float32]:
        return np.load(self.onnx.with_name("expected.npy"))

    def prepare(self, args: argparse.Namespace) -> None:
        cached(self.onnx.parent, partial(_export, self, args))


NETWORKS = (
    Network("MiniLM", "sentence-transformers/all-MiniLM-L6-v2", (1, 8, 32), "bert", 12, 384),
    Network("BERT-base", "google-bert/bert-base-uncased", (1, 8, 32), "bert", 12, 768),
    Network("MobileNetV2", "mobilenetv2_100", (1, 8)),
    Network("ResNet-50", "timm/resnet50.a1_in1k", (1, 8)),
    Network("ViT-base", "google/vit-base-patch16-224", (1, 8), "vit", 12, 768),
)


def part_of(inputs: Inputs, start: int, count: int) -> Inputs:
    return {name: array[start : start + count] for name, array in inputs.items()}


def _export(network: Network, args: argparse.Namespace, folder: Path) -> None:
    import torch

    count = CALIBRATION_SAMPLES + max(network.batches)
    if network.reads_text:
        model, inputs = _text_model(network, args.text, count)
    else:
        model, inputs = _image_model(network, args.images, count)
    judged = part_of(inputs, CALIBRATION_SAMPLES, count)
    output = "last_hidden_state" if network.reads_text else "logits"

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
            if network.transformer is None:
                return self.model(*tensors)
            return self.model(**dict(zip(inputs, tensors, strict=True)))[output]

    module = OneOutput().eval()
    tensors = [torch.from_numpy(array) for array in judged.values()]
    axes = {0: "batch", 1: "length"} if network.reads_text else {0: "batch"}
    folder.mkdir()
    with torch.no_grad():
        np.save(folder / "expected.npy", module(*tensors).numpy())
        # The peers' fusions were written for the graphs of the tracing exporter.
        torch.onnx.export(
            module,
            tuple(tensor[:2] for tensor in tensors),
            folder / "model.onnx",
            dynamo=False,
            opset_version=17,
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes=dict.fromkeys([*inputs, output], axes),
        )
    np.savez(folder / "calibration.npz", allow_pickle=False, **part_of(inputs, 0, CALIBRATION_SAMPLES))
    np.savez(folder / "judged.npz", allow_pickle=False, **judged)


def _text_model(network: Network, file: Path | None, count: int) -> tuple[Any, Inputs]:
    from transformers import AutoModel, AutoTokenizer

    if file is None:
        raise BenchError(f"{network.name} has no samples yet. Name some English prose with --text.")
    folder = checkpoints.download(network.source)
    words = file.read_text(encoding="utf-8").split()
    if len(words) < count * LENGTH:
        raise BenchError(f"{file} has {len(words)} words, but {count * LENGTH} are needed. Give a longer text.")
    # A word is a token at least, so no sample is padded.
    step = len(words) // count
    texts = [" ".join(words[index * step :][:LENGTH]) for index in range(count)]
    inputs = AutoTokenizer.from_pretrained(folder)(texts, truncation=True, max_length=LENGTH, return_tensors="np")
    return AutoModel.from_pretrained(folder, attn_implementation="eager"), dict(inputs)


def _image_model(network: Network, images: Path | None, count: int) -> tuple[Any, Inputs]:
    import timm
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    if images is None:
        raise BenchError(f"{network.name} has no samples yet. Name a folder of photographs with --images.")
    files = sorted(file for file in images.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if len(files) < count:
        raise BenchError(f"{images} has {len(files)} JPEG or PNG files, but {count} are needed. Give another folder.")
    chosen = np.random.default_rng(0).permutation(len(files))[:count]
    photographs = [Image.open(files[index]).convert("RGB") for index in chosen]
    if network.transformer:
        folder = checkpoints.download(network.source)
        pixels = AutoImageProcessor.from_pretrained(folder)(photographs, return_tensors="pt")["pixel_values"].numpy()
        model = AutoModelForImageClassification.from_pretrained(folder, attn_implementation="eager")
    else:
        is_real = "/" in network.source
        torch.manual_seed(0)
        model = timm.create_model(f"hf-hub:{network.source}" if is_real else network.source, pretrained=is_real)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        pixels = np.stack([transform(photograph).numpy() for photograph in photographs])
        if not is_real:
            # Without statistics in its batch norms, the signal would fade to nothing.
            torch.optim.swa_utils.update_bn([torch.from_numpy(pixels[:CALIBRATION_SAMPLES])], model)
    return model, {"pixel_values": pixels}
