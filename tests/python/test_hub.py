"""Downloads, against a hub on loopback and beside huggingface_hub."""

import io
import json
import os
import resource
import signal
import socket
import subprocess
import time

import huggingface_hub
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from gguf_files import write_gguf
from huggingface_hub.utils import WeakFileLock
from mock_hub import MockHub, Reply, error_reply, etag_of
from tiny_models import save_tiny_model

MODEL = "owner/tiny"
WEIGHTS = "model.safetensors"
BUSY = Reply(429, {"Content-Type": "text/html", "Retry-After": "0"}, b"<html>Slow down</html>")


class User:
    """Runs planish with a cache of its own and no hub but the mock."""

    def __init__(self, planish, hub, home):
        self.planish = planish
        self.home = home
        self.cache = home / "hub"
        self.folder = self.cache / "models--owner--tiny"
        self.started = []
        inherited = {
            name: "" if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) else value
            for name, value in os.environ.items()
        }
        self.env = inherited | {"HF_HOME": str(home), "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "", "no_proxy": "*"}

    def run(self, *args, check=True, **env):
        return self.planish(*args, check=check, env=self.env | env)

    def fetch(self, model=MODEL, **env):
        return self.run("inspect", model, **env)

    def tokenize(self, model=MODEL, **env):
        return self.run("tokenize", model, "-p", "hi", **env)

    def error(self, model=MODEL, **env):
        result = self.run("inspect", model, check=False, **env)
        assert result.returncode == 1, result.stderr
        return result.stderr[result.stderr.index("error: ") :]

    def start(self, **options):
        command = [self.planish.binary, "inspect", MODEL]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, env=self.env, **pipes, **options))
        return self.started[-1]

    def cached(self, name=WEIGHTS, revision="main"):
        """The contents of a file as huggingface_hub finds it, or None."""
        path = huggingface_hub.try_to_load_from_cache(MODEL, name, cache_dir=self.cache, revision=revision)
        return (self.cache / path).read_bytes() if isinstance(path, str) else None

    def partial_sizes(self):
        return [path.stat().st_size for path in self.folder.glob("blobs/*.incomplete")]


@pytest.fixture
def files(tiny_model):
    return {path.name: path.read_bytes() for path in tiny_model.iterdir() if path.is_file()}


@pytest.fixture
def hub(files):
    hub = MockHub()
    hub.publish(files)
    yield hub
    hub.close()


@pytest.fixture
def user(planish, hub, tmp_path):
    user = User(planish, hub, tmp_path / "home")
    yield user
    for process in user.started:
        process.kill()
        process.communicate()


def spoil_weights(hub, change, times=1):
    """Applies `change` to the next few transfers of the weights."""
    before = len(hub.transfers(WEIGHTS))

    def tamper(request, reply):
        spoiled = hub.transfers(WEIGHTS)[before : before + times]
        return change(reply) if any(request is transfer for transfer in spoiled) else None

    hub.tamper = tamper


def start_stalled(user, hub, files):
    """Starts a download that hangs half-way through the weights."""
    half = len(files[WEIGHTS]) // 2
    spoil_weights(hub, lambda reply: Reply(200, reply.headers, reply.body, cut_at=half, stall=True))
    process = user.start()
    deadline = time.monotonic() + 60
    while not hub.transfers(WEIGHTS) or user.partial_sizes() != [half]:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    return process, half


@pytest.mark.parametrize("mirror", [False, True])
def test_huggingface_hub_reads_our_cache(user, hub, files, mirror):
    hub.mirror = mirror
    hub.publish(
        files | {"chat_template.jinja": b"{{ 1 }}", "pytorch_model.bin": b"unused", "special_tokens_map.json": b"{}"}
    )
    user.fetch()
    assert user.cached() == files[WEIGHTS]
    assert user.cached("chat_template.jinja") == b"{{ 1 }}"
    assert user.cached("pytorch_model.bin") is None
    report = huggingface_hub.scan_cache_dir(user.cache)
    assert not report.warnings
    (revision,) = next(iter(report.repos)).revisions
    assert (revision.commit_hash, revision.refs) == (hub.refs["main"], {"main"})
    assert all(file.blob_path.name == etag_of(file.file_name, file.blob_path.read_bytes()) for file in revision.files)
    # A bare 404 may be the mirror's own gap, so it is not recorded as the model's.
    absent = huggingface_hub.try_to_load_from_cache(MODEL, "adapter_config.json", cache_dir=user.cache)
    assert absent is (None if mirror else huggingface_hub._CACHED_NO_EXIST)


def test_we_read_the_cache_of_huggingface_hub(user, hub, files):
    for name in files:
        huggingface_hub.hf_hub_download(MODEL, name, cache_dir=user.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    user.fetch(HF_HUB_OFFLINE="true")
    assert not hub.requests
    user.fetch()
    assert {request.method for request in hub.requests} == {"HEAD"}


def test_a_dry_run_fetches_no_weights(user, hub, files):
    estimate = json.loads(user.run("quantize", MODEL, "--dry-run", "--json").stdout)
    assert estimate["source_bytes"] == len(files[WEIGHTS])
    assert not hub.transfers(WEIGHTS)


def test_a_model_that_cannot_run_fetches_no_weights(user, hub, files):
    config = json.loads(files["config.json"]) | {"model_type": "mamba"}
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    assert '"mamba"' in user.error(PLANISH_PYTHON="", PATH="")
    assert not hub.transfers(WEIGHTS)


def test_nothing_is_asked_twice(user, hub):
    user.tokenize()
    assert not any(request.path.endswith(WEIGHTS) for request in hub.requests)
    hub.requests.clear()
    user.fetch()
    asked = [(request.method, request.path) for request in hub.requests]
    assert len(set(asked)) == len(asked)
    hub.requests.clear()
    user.fetch()
    assert sum("/resolve/" in request.path for request in hub.requests) == 1
    hub.requests.clear()
    user.fetch(f"{MODEL}@{hub.refs['main']}")
    assert not hub.requests


def test_revisions_and_old_names(user, hub, files):
    hub.publish(files | {"chat_template.jinja": b"{{ 3 }}"}, "refs/pr/3")
    user.tokenize(f"{MODEL}@refs/pr/3")
    assert user.cached("chat_template.jinja", "refs/pr/3") == b"{{ 3 }}"
    user.fetch("tiny")
    assert (user.cache / "models--tiny/snapshots" / hub.refs["main"] / WEIGHTS).read_bytes() == files[WEIGHTS]


def test_a_push_during_the_download_does_not_mix_commits(user, hub, files):
    first = hub.refs["main"]
    second = hub.publish(files | {WEIGHTS: b"other"}, "next")
    hub.tamper = lambda request, reply: hub.refs.update(main=second)
    user.fetch()
    assert [path.name for path in (user.folder / "snapshots").iterdir()] == [first]
    assert user.cached() == files[WEIGHTS]


def test_a_new_commit_reuses_blobs_and_does_not_break_offline_use(user, hub, files):
    user.fetch()
    commit = hub.publish(files | {"README.md": b"new"})
    user.tokenize()
    user.fetch(HF_HUB_OFFLINE="1")
    user.fetch()
    assert (user.folder / "refs/main").read_text() == commit
    assert len(hub.transfers(WEIGHTS)) == 1


def test_exactly_the_listed_shards_are_fetched(user, hub, files):
    import safetensors.torch

    tensors = safetensors.torch.load(files.pop(WEIGHTS))
    where = {name: f"part {number % 2}#.safetensors" for number, name in enumerate(tensors)}
    shards = {
        s: safetensors.torch.save({n: t for n, t in tensors.items() if where[n] == s}) for s in set(where.values())
    }
    files |= {WEIGHTS + ".index.json": json.dumps({"weight_map": where}).encode(), "consolidated.safetensors": b"x"}
    hub.publish(files)
    assert "which its index lists" in user.error()
    hub.publish(files | shards)
    user.fetch()
    assert {name: user.cached(name) for name in shards} == shards
    assert not any("consolidated" in request.path for request in hub.requests)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_a_stopped_download_resumes(user, hub, files, stop, status):
    process, half = start_stalled(user, hub, files)
    process.send_signal(stop)
    assert process.wait(60) == status
    assert user.cached() is None
    user.fetch()
    assert hub.transfers(WEIGHTS)[-1].headers["range"] == f"bytes={half}-"
    assert user.cached() == files[WEIGHTS]
    assert not user.partial_sizes()


def test_two_runs_at_once_download_once(user, hub, files):
    first, _ = start_stalled(user, hub, files)
    second = user.start()
    assert any("waiting for another process" in line for line in second.stderr)
    hub.release.set()
    assert (first.wait(60), second.wait(60)) == (0, 0)
    assert [request.headers.get("range") for request in hub.transfers(WEIGHTS)].count(None) == 1
    assert user.cached() == files[WEIGHTS]


def test_we_wait_for_the_lock_of_huggingface_hub(user, hub, files):
    lock = user.cache / ".locks" / user.folder.name / f"{etag_of(WEIGHTS, files[WEIGHTS])}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = user.start()
        assert any("waiting for another process" in line for line in process.stderr)
        assert not hub.transfers(WEIGHTS)
    assert process.wait(60) == 0


FAULTS = {
    "cut": lambda reply: Reply(200, {}, reply.body, cut_at=100),
    "silent": lambda reply: Reply(200, {}, reply.body, cut_at=100, stall=True),
    "short": lambda reply: Reply(200, {}, reply.body[:100]),
    "damaged": lambda reply: Reply(200, {}, reply.body[::-1]),
    "wrong range": lambda reply: Reply(206, {"Content-Range": "bytes 5-9/10"}, reply.body[5:10]),
    "busy": lambda reply: BUSY,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_overcome(user, hub, files, fault):
    spoil_weights(hub, FAULTS[fault])
    user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert len(hub.transfers(WEIGHTS)) >= 2
    assert user.cached() == files[WEIGHTS]


def test_a_server_that_cannot_resume(user, hub, files):
    whole = files[WEIGHTS]
    spoil_weights(hub, lambda reply: Reply(200, {}, whole, cut_at=100 if reply.status == 200 else None), times=2)
    user.fetch()
    assert len(hub.transfers(WEIGHTS)) == 2
    assert user.cached() == whole


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(("extra", "message"), [(b"", "does not match its checksum"), (b"!", "more than the")])
def test_a_bad_file_is_never_cached(user, hub, files, name, extra, message):
    def tamper(request, reply):
        if any(request is transfer for transfer in hub.transfers(name)):
            reply.body = reply.body[::-1] + extra

    hub.tamper = tamper
    assert message in user.error()
    assert not list(user.folder.glob(f"blobs/{etag_of(name, files[name])}*"))
    assert user.cached(name) is None


def test_deleting_a_damaged_file_fetches_it_again(user, hub, files):
    user.fetch()
    link = user.folder / "snapshots" / hub.refs["main"] / WEIGHTS
    link.write_bytes(files[WEIGHTS][::-1])
    link.unlink()
    user.fetch()
    assert user.cached() == files[WEIGHTS]


def test_a_config_that_is_too_large_is_not_fetched(user, hub):
    hub.tamper = lambda request, reply: reply.headers.update(
        {"X-Linked-Size": 256_000_001} if request.path.endswith("/config.json") else {}
    )
    message = user.error()
    assert f"config.json of {MODEL}" in message and "limit for such a file is 256 MB" in message
    assert not hub.transfers("config.json")


def test_a_full_disk(user, hub, files):
    user.tokenize()
    hub.tamper = lambda request, reply: reply.headers.update({"X-Linked-Size": 10**18})
    assert "needs 1.00 EB" in user.error()
    assert not hub.transfers(WEIGHTS)

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    hub.tamper = lambda request, reply: None
    process = user.start(preexec_fn=limit_file_size)
    assert "Free some space" in process.stderr.read()
    assert process.wait(60) == 1
    user.fetch()
    assert hub.transfers(WEIGHTS)[-1].headers["range"] == "bytes=1000-"


@pytest.mark.parametrize("reply", [BUSY, Reply(503), Reply(200, {}, b"<html>Log in to the Wi-Fi</html>")])
def test_the_cache_serves_when_the_hub_fails(user, hub, reply):
    user.fetch()
    hub.requests.clear()
    hub.tamper = lambda request, _: reply
    assert "using the cached copy" in user.fetch().stderr
    assert len(hub.requests) == 1


def test_the_cache_serves_when_the_network_is_down(user):
    user.fetch()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "using the cached copy" in user.fetch(HF_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}").stderr


def test_with_nothing_cached_the_cause_is_named(user, hub):
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert not hub.requests
    hub.tamper = lambda request, reply: BUSY
    assert "429" in user.error()
    assert len(hub.requests) == 5


def test_half_fetched_small_files_do_not_pass_for_the_model(user, hub, files):
    commit = hub.publish(files | {"chat_template.jinja": b"{{ 1 }}"})
    hub.tamper = lambda request, reply: BUSY if request.method == "GET" and "template" in request.path else None
    assert "429" in user.error()
    assert "not in the cache" in user.error(f"{MODEL}@{commit}", HF_HUB_OFFLINE="1")


def test_the_token_goes_to_the_hub_alone(user, hub):
    user.home.mkdir()
    (user.home / "token").write_text("hf_from_file\r\n")
    user.tokenize()
    assert {request.headers["authorization"] for request in hub.requests} == {"Bearer hf_from_file"}
    hub.requests.clear()
    user.fetch(HF_TOKEN="hf_variable")
    sent = {(request.cdn, request.headers.get("authorization")) for request in hub.requests}
    assert sent == {(False, "Bearer hf_variable"), (True, None)}


def test_pytorch_shards_where_there_are_no_safetensors(user, hub, files):
    tensors = safetensors.torch.load(files.pop(WEIGHTS))
    torch.save(tensors, shard := io.BytesIO())
    index = json.dumps({"weight_map": dict.fromkeys(tensors, "part.bin")}).encode()
    hub.publish(files | {"pytorch_model.bin.index.json": index, "part.bin": shard.getvalue(), "other.bin": b""})
    user.fetch()
    user.fetch(HF_HUB_OFFLINE="1")
    assert user.cached("other.bin") is None
    hub.publish(files | {"weights.pt": shard.getvalue(), "optimizer.pt": b""}, "lone")
    for model in f"{MODEL}@lone:weights.pt", f"{MODEL}@lone":
        user.fetch(model)
        user.fetch(model, HF_HUB_OFFLINE="1")


def test_a_downloaded_adapter_names_no_local_base(user, hub, tiny_model):
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {f"{module}.lora_A.weight": torch.ones(8, 64), f"{module}.lora_B.weight": torch.ones(64, 8)}
    for ref, base in {"good": MODEL, "absolute": str(tiny_model), "relative": tiny_model.name, "up": "../x"}.items():
        config = json.dumps({"base_model_name_or_path": base}).encode()
        hub.publish({"adapter_config.json": config, "adapter_model.safetensors": safetensors.torch.save(factors)}, ref)
    user.fetch(f"{MODEL}@good")
    user.fetch(f"{MODEL}@good", HF_HUB_OFFLINE="1")
    for ref in "absolute", "up":
        assert "only name a Hugging Face id" in user.error(f"{MODEL}@{ref}")
    user.run("inspect", f"{MODEL}@absolute", "--base", tiny_model)
    hub.requests.clear()
    user.planish("inspect", f"{MODEL}@relative", env=user.env, cwd=tiny_model.parent, check=False)
    assert any(request.path.startswith(f"/{tiny_model.name}/resolve/") for request in hub.requests)


def test_a_gguf_file_brings_its_other_parts(user, hub, tmp_path):
    (tmp_path / "parts").mkdir()
    write_gguf(save_tiny_model(tmp_path / "model", "llama", vocab_size=258), tmp_path / "parts/m.gguf", split=12)
    hub.publish({f"Q/{part.name}": part.read_bytes() for part in (tmp_path / "parts").iterdir()} | {"other.gguf": b""})
    for offline in "", "1":
        user.fetch(f"{MODEL}:Q/m-00001-of-00002.gguf", HF_HUB_OFFLINE=offline)
    assert user.cached("other.gguf") is None


def test_refusals_are_explained(user, hub, files):
    assert "owner/tinny: it was not found" in user.error("owner/tinny")
    assert "no revision 'v9'" in user.error(f"{MODEL}@v9")
    assert "has no file x.planish" in user.error(f"{MODEL}:x.planish")
    hub.publish({"tiny.gguf": b"GGUF"}, "gguf")
    assert "GGUF weights" in user.error(f"{MODEL}@gguf")
    files["tf_model.h5"] = files.pop(WEIGHTS)
    hub.publish(files, "old")
    assert "TensorFlow weights" in user.error(f"{MODEL}@old")
    hub.mirror = True
    assert "Check the spelling" in user.error("owner/tinny")
    hub.tamper = lambda request, reply: error_reply(401, "GatedRepo")
    assert "is gated" in user.error()
    hub.tamper = lambda request, reply: error_reply(401, "", "Invalid credentials in Authorization header")
    message = user.error(HF_TOKEN="hf_secret")
    assert "rejected your token" in message and "hf_secret" not in message
    hub.tamper = lambda request, reply: Reply(302, {"Location": request.path})
    assert "redirects more than" in user.error()


def test_a_mistyped_path_makes_no_request(user, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for path in ["./tiny", str(tmp_path / "tiny"), "tiny.planish", "models/tiny"]:
        assert "no such file or folder" in user.error(path)
    assert not hub.requests


@pytest.mark.parametrize("header", ["X-Repo-Commit", "X-Linked-ETag"])
def test_headers_cannot_lead_out_of_the_cache(user, hub, tmp_path, header):
    hub.tamper = lambda request, reply: reply.headers.update({header: "../../../escaped"})
    assert "no valid" in user.error()
    assert not list(tmp_path.rglob("escaped*"))


def test_an_index_cannot_lead_out_of_the_cache(user, hub, files):
    del files[WEIGHTS]
    hub.publish(files | {WEIGHTS + ".index.json": b'{"weight_map": {"a": "../../../escaped"}}'})
    assert "not a file in the model's folder" in user.error()
    assert not any("escaped" in request.path for request in hub.requests)


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_where_the_cache_is(user, tmp_path, variables, cache):
    user.tokenize(**{"HOME": str(tmp_path), "HF_HOME": "", "XDG_CACHE_HOME": ""} | variables)
    assert (tmp_path / cache / user.folder.name / "refs/main").exists()


def test_an_onnx_file_brings_its_data_and_its_tokenizer(user, hub, files, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> m (float[n, 3] x) => (float[?] y) <int64[1] flat = {-1}>'
        "{ sum = Add (x, w)  y = Reshape (sum, flat) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    onnx_files = {f"onnx/{name}": (tmp_path / name).read_bytes() for name in ("model.onnx", "model.data")}
    hub.publish(files | onnx_files)
    name = f"{MODEL}:onnx/model.onnx"
    facts = json.loads(user.run("inspect", name, "--json").stdout)
    assert (facts["parameters"], facts["source"]) == (3, MODEL)
    assert user.cached("onnx/model.data") and not user.cached()
    user.fetch(name, HF_HUB_OFFLINE="1")
    assert user.tokenize(name, HF_HUB_OFFLINE="1").stdout == user.tokenize().stdout

    hub.publish({"model.onnx": onnx_files["onnx/model.onnx"]}, "bare")
    assert "lacks model.data, which model.onnx needs" in user.error(f"{MODEL}@bare:model.onnx")
