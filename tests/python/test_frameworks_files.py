"""The command and planish.load on other frameworks' files, and on architectures that are not native."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import timm
import torch
import transformers
from framework_models import LoopingLstm, assert_close, small_cnn
from keras_models import keras_model
from tiny_models import edit_json, edit_weights, save_byte_tokenizer
from torch.jit._script import script
from torch.jit._trace import trace

import planish

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture
def command(request):
    return request.getfixturevalue("planish")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PLANISH_PYTHON", sys.executable)
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    return tmp_path / "cache/planish/converted"


def conversions(cache):
    return [path for path in cache.iterdir() if path.suffix != ".lock"]


def fake_python(folder, script):
    (folder / "python").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "python").chmod(0o755)
    return {"PLANISH_PYTHON": str(folder / "python")}


WITHOUT_PACKAGE = {"PLANISH_PYTHON": "", "PATH": ""}


@pytest.fixture
def electra(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ElectraConfig(vocab_size=257, embedding_size=32, initializer_range=0.3, **sizes)
    module = transformers.ElectraForSequenceClassification(config).eval()
    module.save_pretrained(tmp_path / "electra")
    save_byte_tokenizer(tmp_path / "electra")
    return module, tmp_path / "electra"


def test_a_checkpoint_that_is_not_native(command, electra, cache, tmp_path):
    module, folder = electra
    assert "pip install" in command.error("inspect", folder, env=WITHOUT_PACKAGE)
    model = planish.load(folder)
    ids = torch.randint(257, (3, 20))
    inputs = {"input_ids": ids, "attention_mask": (ids > 40).long(), "token_type_ids": ids % 2}
    assert [port.name for port in model.inputs] == list(inputs)
    assert_close(model.run(inputs)["logits"], module(**inputs).logits)

    # The conversion is kept, and needs Python no more.
    info = command.json("inspect", folder, env=WITHOUT_PACKAGE)
    assert [info[key] for key in ("model", "source", "architecture", "has_tokenizer")] == [
        str(folder),
        "electra",
        "electra",
        True,
    ]
    assert "electra.encoder.layer.0.attention.self.query.weight" in [each["name"] for each in info["weights"]]
    (tmp_path / "link.planish").symlink_to(folder / "model.safetensors")
    assert "one of the inputs" in command.error("export", folder, "-o", tmp_path / "link.planish")

    # Other weights are another model, and transformers would fill in those that are missing at random.
    edit_weights(folder, lambda tensors: tensors.pop("classifier.out_proj.weight"))
    assert "lack classifier.out_proj.weight" in command.error("inspect", folder)
    assert len(conversions(cache)) == 1


def test_labelled_and_long_texts_for_a_checkpoint_with_only_a_vocabulary(electra, tmp_path):
    module, folder = electra
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 12}')
    random = np.random.default_rng(1)
    first, second = ([" ".join(random.choice([*"aBcdefgh"], n)) for n in random.integers(1, 14, 40)] for _ in range(2))
    first[0] = "a\nb " * 400
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def logits(*texts):
        return module(**tokenizer(*texts, truncation=True, padding=True, return_tensors="pt")).logits.detach()

    module.classifier.out_proj.bias.data -= logits(first).mean(0)  # so that both labels occur
    module.save_pretrained(folder)
    labels = logits(first).argmax(1)
    assert 0 < labels.sum() < 40
    rows = list(zip(first, labels, strict=True))
    pairs = {"text": first, "text_pair": second, "label": logits(first, second).argmax(1)}
    for data in (rows, [(first, labels)], [{"text": text, "label": label} for text, label in rows], pairs):
        scores = planish.evaluate(folder, data)
        assert (scores.count, scores.accuracy) == (40, 1)


def test_a_timm_checkpoint(tmp_path):
    module = timm.create_model("test_resnet", num_classes=7).eval()
    timm.models.save_for_hf(module, tmp_path / "timm", safe_serialization=True)
    x = torch.randn(3, 3, 64, 96)
    assert_close(planish.load(tmp_path / "timm").run(pixel_values=x)["logits"], module(x))


def test_a_checkpoint_runs_its_own_code_only_if_trusted(command, electra, tmp_path):
    _, folder = electra
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Own(transformers.ElectraForSequenceClassification): pass\n"
    )
    (folder / "torch.py").write_text((folder / "own.py").read_text())
    edit_json(folder / "config.json", architectures=["Own"], auto_map={"AutoModel": "own.Own"})
    assert "--trust-remote-code" in command.error("inspect", ".", cwd=folder)
    assert not (tmp_path / "ran").exists()
    command("inspect", ".", "--trust-remote-code", cwd=folder, env={"HF_MODULES_CACHE": str(tmp_path / "modules")})
    assert (tmp_path / "ran").exists()


def test_an_index_may_not_point_outside_the_folder(command, electra, tmp_path):
    _, folder = electra
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"classifier.weight": "../outside.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "outside.safetensors" in command.error("inspect", folder, env=fake_python(tmp_path, "exit 9"))


@pytest.mark.parametrize("name", ["exported.PT2", "traced it's.pt"])
def test_pytorch_files_that_record_their_inputs(command, name, tmp_path):
    module, x, path = small_cnn().eval(), torch.randn(2, 3, 8, 8), tmp_path / name
    if name.startswith("traced"):
        trace(module, x).save(str(path))
    else:
        with path.open("wb") as file:
            torch.export.save(torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)), file)
    assert "--trust-remote-code" in command.error("inspect", path)
    x = torch.randn(1, 3, 8, 8)
    np.save(tmp_path / "x.npy", x)
    command("run", path, "--trust-remote-code", "--input", f"input={tmp_path}/x.npy", "-o", tmp_path / "y.npz")
    assert_close(np.load(tmp_path / "y.npz")["output"], module(x))
    assert_close(planish.load(path, trust_remote_code=True).run(x)["output"], module(x))
    with pytest.raises(planish.Error, match="trust_remote_code=True"):
        planish.load(path)


@pytest.mark.parametrize("kind", ["state dict", "pickled", "scripted"])
def test_the_lines_that_an_error_shows_do_work(command, kind, tmp_path, monkeypatch):
    module, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    if kind == "scripted":
        module, x = script(LoopingLstm()), torch.rand(2, 9, 4)
        module.save(str(tmp_path / "m.pth"))
    else:
        torch.save(module.state_dict() if kind == "state dict" else module, tmp_path / "m.pth")
    message = command.error("inspect", tmp_path / "m.pth")
    assert ("no graph" if kind == "state dict" else "does not record the shapes") in message
    monkeypatch.chdir(tmp_path)
    lines = "\n".join(line.strip() for line in message.splitlines() if line.startswith("    "))
    exec(lines, {"planish": planish, "torch": torch, "MyModel": small_cnn, "example_inputs": x})
    assert_close(
        next(iter(planish.load("model.planish").run(x).values())), module(x)[0] if kind == "scripted" else module(x)
    )


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_keras_files(name, tmp_path):
    original, x = keras_model("cnn"), torch.randn(3, 14, 12, 3)
    original.save(tmp_path / name)
    model = planish.load(tmp_path / name) if name == "m.keras" else planish.compile(tmp_path / name)
    assert_close(model.run(image=x)["scores"], original(x))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_keras_lambda_needs_trust(name, tmp_path):
    import keras

    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x * 3, name="y")]).save(tmp_path / name)
    with pytest.raises(planish.Error, match="--trust-remote-code"):
        planish.compile(tmp_path / name)
    assert planish.compile(tmp_path / name, trust_remote_code=True).run([[1.0, 2.0]])["y"].tolist() == [[3, 6]]


@pytest.mark.parametrize("name", ["m.pt", "m.pt2", "m.keras", "m.h5"])
def test_a_damaged_file(name, tmp_path):
    for content in b"", b"PK\x03\x04 and no more":
        (tmp_path / name).write_bytes(content)
        with pytest.raises(planish.Error, match="Check that the file is whole"):
            planish.compile(tmp_path / name, trust_remote_code=True)


def test_the_converter_is_found_on_the_path_and_its_crash_is_reported(command, cache, tmp_path):
    (tmp_path / "m.pt").write_bytes(b"")
    fake_python(tmp_path, 'echo half > "$2/model.onnx"; echo last words; kill -9 $$')
    (tmp_path / "python").rename(tmp_path / "planish-convert")
    message = command.error("inspect", tmp_path / "m.pt", env=WITHOUT_PACKAGE | {"PATH": str(tmp_path)})
    assert "m.pt" in message and "signal 9" in message and "last words" in message
    assert not conversions(cache)
    assert "pip install" in command.error("inspect", "m.pt", env=WITHOUT_PACKAGE | {"PATH": ":."}, cwd=tmp_path)
    assert "cannot start" in command.error("inspect", tmp_path / "m.pt", env={"PLANISH_PYTHON": str(tmp_path / "gone")})


def test_ctrl_c_ends_the_converter(command, cache, tmp_path):
    (tmp_path / "m.pt").write_bytes(b"")
    environment = os.environ | fake_python(tmp_path, "echo $$ > id.new; mv id.new id; exec sleep 600")
    with subprocess.Popen([command.binary, "inspect", "m.pt", "-q"], env=environment, cwd=tmp_path) as process:
        while not (tmp_path / "id").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and not conversions(cache)
    assert not os.path.exists(f"/proc/{int((tmp_path / 'id').read_text())}")
