"""Real checkpoints, and the GGUF files that llama.cpp starts from."""

import shutil
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download

import peer
from common import cached

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"


def download(model: str) -> Path:
    wanted = ["*.json", "merges.txt", "vocab.txt", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns=["*/*"]))


def work_folder(model: str) -> Path:
    return peer.WORK / model.replace("/", "--")


def float_gguf(model: str) -> Path:
    return cached(work_folder(model) / "f32.gguf", lambda output: _convert(download(model), output))


def with_position_type(model: str, kind: str) -> Path:
    """The float file with a smaller position table, which llama-quantize copies as it finds it."""
    source = float_gguf(model)
    return cached(source.with_name(f"f32-positions-{kind}.gguf"), lambda output: _retype(source, output, kind))


def _convert(folder: Path, output: Path) -> None:
    from safetensors.torch import load_file, save_file

    # The converter stops at the causal masks that GPT-2's checkpoint stores beside its weights.
    tensors = load_file(folder / "model.safetensors")
    weights = {name: tensor for name, tensor in tensors.items() if not name.endswith(".attn.bias")}
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        copy = Path(scratch) / "model"
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))
        save_file(weights, copy / "model.safetensors")
        peer.convert(copy, output, "f32")


def _retype(source: Path, output: Path, kind: str) -> None:
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(output, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if name != "general.architecture" and not name.startswith("GGUF."):
            element = field.types[-1] if field.types[0] == gguf.GGUFValueType.ARRAY else None
            writer.add_key_value(name, field.contents(), field.types[0], element)
    for tensor in reader.tensors:
        if tensor.name == "position_embd.weight":
            dtype = gguf.GGMLQuantizationType[kind.upper()]
            writer.add_tensor(tensor.name, gguf.quantize(tensor.data, dtype), raw_dtype=dtype)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
