import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
from tiny_models import save_tiny_model

ROOT = Path(__file__).resolve().parents[2]

os.environ.setdefault(
    "PLANISH_ONNXRUNTIME", str(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")))
)

# A shell starts a background job with Ctrl-C ignored, and the tests of it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Planish:
    """Runs the command."""

    def __init__(self, binary, scratch):
        self.binary = binary
        self.scratch = scratch

    def __call__(self, *args, check=True, env=None, text=True, **options):
        command = [self.binary, *map(str, args)]
        environment = os.environ | (env or {})
        result = subprocess.run(command, env=environment, capture_output=True, text=text, timeout=1800, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def error(self, *args, status=1, **options):
        result = self(*args, check=False, **options)
        assert result.returncode == status, result.stderr
        assert result.stdout == ""
        return result.stderr[result.stderr.index("error: ") :]

    def logits(self, model, ids, *flags, **options):
        np.save(self.scratch / "ids.npy", np.asarray(ids))
        given = f"input_ids={self.scratch}/ids.npy"
        self("run", model, "--input", given, "-o", self.scratch / "out.npz", *flags, **options)
        with np.load(self.scratch / "out.npz") as outputs:
            return outputs["logits"]

    def greedy(self, model, prompt, count, *args):
        return self.json("run", model, "-p", prompt, "--raw", "-n", count, "--temperature", 0, *args)


@pytest.fixture(scope="session")
def planish(tmp_path_factory):
    return Planish(os.environ.get("PLANISH_BIN", str(ROOT / "build/planish")), tmp_path_factory.mktemp("tensors"))


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("PLANISH_TEST_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip("set PLANISH_TEST_DATA to the folder of evaluation texts")
    return folder


@pytest.fixture(scope="session")
def hub_model(planish):
    """Fetches a real model with planish, and gives its folder."""
    folders = {}

    def fetch(name):
        if name not in folders:
            try:
                huggingface_hub.hf_hub_download(name, "config.json")
            except OSError as error:
                pytest.skip(f"{name} cannot be downloaded: {error}")
            planish("inspect", name)
            folders[name] = Path(huggingface_hub.try_to_load_from_cache(name, "model.safetensors")).parent
        return folders[name]

    return fetch


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("models") / "tiny", "llama")


@pytest.fixture
def editable_model(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model, tmp_path / "model"))


@pytest.fixture(scope="session")
def tiny_file(planish, tiny_model):
    planish("quantize", tiny_model, "--effort", "quick", "-o", tiny_model.parent / "tiny.planish")
    return tiny_model.parent / "tiny.planish"


@pytest.fixture(scope="session")
def emulated_gpu(planish):
    """The environment in which a process finds the emulation in place of a GPU."""
    folder = Path(planish.binary).parent / "tests/emulated"
    if not (folder / "libplanish_cuda.so").exists():
        pytest.skip("build with -DPLANISH_TEST_CUDA=ON")
    return {"LD_LIBRARY_PATH": str(folder), "PLANISH_TEST_GPU": "emulated"}
