"""Tiny models and data, under the names that the docs' examples use."""

import functools
import json
import shutil
import wave
from collections import OrderedDict

import numpy as np
import pytest
import torch
import transformers
from conftest import ROOT
from onnx_support import export
from PIL import Image
from safetensors.torch import save_file
from tiny_encoders import randomized, save_encoder
from tiny_models import END, save_byte_tokenizer, save_tiny_model
from torch import nn

# For each folder that stands in, the names on Hugging Face that lead to it.
HUB_NAMES = {
    "gpt2": ["openai-community/gpt2", "gpt2"],
    "llama": ["HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-8B"],
    "t5": ["google/flan-t5-small"],
    "whisper": ["openai/whisper-tiny"],
    "resnet": ["microsoft/resnet-50", "timm/resnet18.a1_in1k"],
    "BertModel": ["sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"],
    "BertForMaskedLM": ["google-bert/bert-base-uncased"],
    "BertForQuestionAnswering": ["distilbert/distilbert-base-cased-distilled-squad"],
    "BertForSequenceClassification": ["distilbert/distilbert-base-uncased-finetuned-sst-2-english"],
    "BertForTokenClassification": ["dslim/bert-base-NER"],
}
SIDE = 8
SAMPLES = np.random.default_rng(1).normal(size=(24, 3, SIDE, SIDE)).astype(np.float32)
SENTENCES = [" ".join("abcdefg"[(line * place) % 7] for place in range(3 + line)) for line in range(20)]


def network():
    layers = {"layer1": nn.Conv2d(3, 16, 3, 2), "relu1": nn.ReLU(), "layer4": nn.Conv2d(16, 16, 3, 1, 1)}
    layers |= {"relu4": nn.ReLU(), "pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "head": nn.Linear(16, 2)}
    return randomized(nn.Sequential(OrderedDict(layers)))


def save_whisper(folder):
    """Its windows are 1 second long."""
    start, english, transcribe, translate, no_timestamps = range(END + 1, END + 6)
    tokens = {"eos_token_id": END, "pad_token_id": END, "bos_token_id": END, "decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        vocab_size=no_timestamps + 52,
        d_model=12,
        num_mel_bins=8,
        max_source_positions=50,
        max_target_positions=12,
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **tokens,
    )
    randomized(transformers.WhisperForConditionalGeneration(config)).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(folder)
    save_byte_tokenizer(folder)
    speech = {"lang_to_id": {"<|en|>": english}, "task_to_id": {"transcribe": transcribe, "translate": translate}}
    speech |= {"no_timestamps_token_id": no_timestamps, "suppress_tokens": [start, english, transcribe, translate]}
    (folder / "generation_config.json").write_text(json.dumps(tokens | speech))


def save_sound(path, pitch=1.0):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(pitch * np.arange(8000) ** 2 / 1e4)).astype(np.int16).tobytes())


def save_checkpoints(folder):
    save_tiny_model(folder / "gpt2", "gpt2", n_embd=128, n_layer=1, n_inner=128, n_positions=64)
    # GGUF's K types need rows of 256, and a budget needs weights that outweigh the tokenizer.
    sizes = {"num_hidden_layers": 1, "max_position_embeddings": 64, "tie_word_embeddings": True}
    save_tiny_model(folder / "wide", "llama", torch.bfloat16, hidden_size=256, intermediate_size=512, **sizes)
    save_tiny_model(folder / "llama", "llama", intermediate_size=64, **sizes | {"max_position_embeddings": 640})
    t5 = transformers.T5Config(vocab_size=END + 1, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    t5.update({"decoder_start_token_id": 0, "eos_token_id": END})
    randomized(transformers.T5ForConditionalGeneration(t5)).save_pretrained(folder / "t5")
    save_byte_tokenizer(folder / "t5")
    save_whisper(folder / "whisper")
    save_encoder(folder / "resnet", "ResNetForImageClassification", num_labels=5, layer_type="basic")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder / "resnet")
    for kind in filter(lambda name: name.startswith("Bert"), HUB_NAMES):
        tags = {"id2label": {0: "B-PER", 1: "I-PER"}} if "Token" in kind else {}
        save_encoder(folder / kind, kind, max_position_embeddings=128, **tags)


def save_data(folder):
    np.save(folder / "x.npy", SAMPLES[:1])
    np.savez(folder / "samples.npz", x=SAMPLES)
    np.savez(folder / "labelled.npz", x=SAMPLES, labels=np.arange(len(SAMPLES)) % 2)
    for index, sample in enumerate(SAMPLES):
        picture = Image.fromarray(np.uint8(np.clip(128 + 40 * sample, 0, 255)).transpose(1, 2, 0)).resize((40, 40))
        for name in f"photos/{index}.png", f"labelled-photos/{index % 2}/{index}.png", "cat.jpg":
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(folder / name)
    (folder / "recordings").mkdir()
    for pitch, name in enumerate(["talk.wav", "talk.mp3", "recordings/a.wav", "recordings/b.wav"], 1):
        save_sound(folder / name, pitch)
    chats = (json.dumps({"messages": [{"role": "user", "content": sentence}]}) for sentence in SENTENCES)
    texts = dict.fromkeys(["article.txt", "book.txt", "sentences.txt"], "\n".join(SENTENCES))
    texts |= {
        "chats.jsonl": "\n".join(chats),
        "edit-request.txt": SENTENCES[4],
        "htp.json": (ROOT / "bench/products_config.json").read_text(),
        "imagenet.txt": f"size={SIDE},fit=stretch,scale=1/255,mean=0.5,std=0.5,layout=nchw",
        "score.sh": "#!/bin/sh\necho 90\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "score.sh").chmod(0o755)


def save_adapter(folder, base):
    folder.mkdir()
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"base_model_name_or_path": base}))
    name = "base_model.model.model.layers.0.self_attn.q_proj"
    halves = {f"{name}.lora_A.weight": torch.ones(2, 64) / 64, f"{name}.lora_B.weight": torch.ones(64, 2)}
    save_file(halves, folder / "adapter_model.safetensors")


def save_models(planish, checkpoints, folder):
    for name, source in {"my-model": "wide", "original-model": "llama", "base": "llama"}.items():
        shutil.copytree(checkpoints / source, folder / name)
    save_adapter(folder / "my-lora", HUB_NAMES["llama"][0])
    save_adapter(checkpoints / "lora", HUB_NAMES["llama"][0])
    export(network(), SAMPLES[:1], folder / "net.onnx", {0: "batch"})
    (checkpoints / "BertModel/onnx").mkdir()
    for command in [
        ["export", checkpoints / "BertModel", "-o", checkpoints / "BertModel/onnx/model.onnx"],
        ["export", checkpoints / "BertForSequenceClassification", "-o", "bert.onnx"],
        ["export", "base", "-o", "converted.gguf"],
        ["export", "base", "-o", "model.planish"],
        ["quantize", "bert.onnx", "-o", "bert.int8.onnx"],
        ["quantize", "net.onnx", "-o", "net.planish"],
        ["quantize", "base", "--method", "rtn", "--format", "compressed-tensors", "-o", "my-model-gptq"],
    ]:
        planish(*command, cwd=folder)
    for name in "model.onnx", "resnet.onnx":
        shutil.copy(folder / "net.onnx", folder / name)
    for name in "large", "small", "smol":
        shutil.copy(folder / "model.planish", folder / f"{name}.planish")
    # No machine is slower than this baseline.
    baseline = planish.json("bench", "model.planish", "--iters", 1, cwd=folder)
    for case in baseline["results"]:
        case |= dict.fromkeys(("throughput", "prompt_tokens_per_s", "decode_tokens_per_s"), 0.001)
        case["latency_ms"]["p50"] = 1e6
    (folder / "last-week.json").write_text(json.dumps(baseline))


def fill_hub_cache(checkpoints, cache):
    commit = "0" * 40
    for source, names in (HUB_NAMES | {"lora": ["owner/my-lora"]}).items():
        for name in names:
            repository = cache / f"models--{name.replace('/', '--')}"
            shutil.copytree(checkpoints / source, repository / "snapshots" / commit)
            (repository / "refs").mkdir()
            (repository / "refs/main").write_text(commit)


@functools.cache
def make_stand_ins(planish, folder):
    checkpoints, files = folder / "checkpoints", folder / "files"
    files.mkdir(parents=True)
    save_checkpoints(checkpoints)
    save_data(files)
    save_models(planish, checkpoints, files)
    fill_hub_cache(checkpoints, folder / "hub")
    return folder


@pytest.fixture
def among_stand_ins(planish, tmp_path_factory, tmp_path, monkeypatch):
    """The test runs offline, in a folder with its own copy of the files."""
    made = make_stand_ins(planish, tmp_path_factory.getbasetemp() / "stand-ins")
    monkeypatch.chdir(shutil.copytree(made / "files", tmp_path / "work"))
    monkeypatch.setenv("HF_HUB_CACHE", str(made / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
