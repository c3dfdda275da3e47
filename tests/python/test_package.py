"""The Python package, as the build folder holds it."""

import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import peft
import pytest
import torch
from test_encoder_decoders import write_wav
from tiny_models import edit_json, random_ids, reference_logits, reference_model

import planish

GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}


@pytest.fixture
def command(request):
    return request.getfixturevalue("planish")


def load_graph(folder, text):
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text), folder / "graph.onnx")
    return planish.load(folder / "graph.onnx")


@pytest.fixture
def difference(tmp_path):
    return load_graph(tmp_path, "g (float[n, 3] y, float[n, 3] x) => (float z, float a) { z = Sub(y, x) a = Neg(x) }")


@pytest.fixture
def endless(tmp_path):
    return load_graph(
        tmp_path,
        """g (int64 steps, float x) => (float y) {
          y = Loop(steps, , x) <body = b (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go) b = Neg(a)
          }>
        }""",
    )


def python(code, *args, **options):
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True, timeout=300, **options)


def test_importing_loads_no_framework():
    result = python("import sys, planish; print(*sys.modules)", check=True)
    assert not {"torch", "tensorflow", "keras", "onnx", "transformers"} & set(result.stdout.split())


def test_the_package_runs_the_command(command, tmp_path):
    def run(*args):
        return subprocess.run([sys.executable, "-m", "planish", *args], capture_output=True, text=True)

    assert run("--version").stdout == command("--version").stdout
    assert run("--version").stdout.startswith(f"planish {planish.__version__}\n")
    assert (run("polish").returncode, run("inspect", tmp_path).returncode) == (2, 1)


def test_a_language_model_on_tensors(tiny_model):
    model, ids = planish.load(tiny_model), random_ids(2, 9)
    assert model.inputs == (planish.TensorInfo(name="input_ids", dtype="i64", shape=(None, None)),)
    expected = reference_logits(reference_model(tiny_model), ids)
    for given in ids, ids.tolist(), torch.tensor(ids, dtype=torch.int32):
        np.testing.assert_allclose(model.run(given)["logits"], expected, atol=1e-4)


def test_inputs_by_position_and_by_name(difference):
    y, x = np.full((2, 3), 5, np.float32), np.ones((2, 3), np.float32)
    for outputs in (
        difference.run(y, x),
        difference.run(y, x=x),
        difference.run(x=x, y=y),
        difference.run({"x": x, "y": y}),
    ):
        assert list(outputs) == ["z", "a"] and (outputs["z"] == 4).all()
    for args, kwargs in ((y,), {}), ((y, x, x), {}), ((y, x), {"y": y}), ((y, x), {"w": x}):
        with pytest.raises(planish.UsageError, match="'y'"):
            difference.run(*args, **kwargs)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: OnlyDLPack(np.asfortranarray(x)),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x.T.copy()).T,
        lambda x: torch.tensor(np.vstack([x, x]))[4:],
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: torch.complex(torch.zeros(4, 3), -torch.tensor(x)).conj().imag,
    ],
)
def test_arrays_in_any_layout(difference, form):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    assert np.array_equal(difference.run(x, form(x))["a"], -x)


@pytest.mark.parametrize(
    "value", ["text", None, [[1.0], [1.0, 2.0]], np.ones((1, 3), complex), torch.ones(3).to("meta")]
)
def test_what_is_not_an_array(difference, value):
    with pytest.raises(planish.UsageError, match="'x' must be"):
        difference.run(np.ones((1, 3), np.float32), value)


def test_outputs_share_memory_with_torch_and_outlive_the_model(tmp_path):
    model = load_graph(tmp_path, "g (float[n] x) => (float y, bfloat16 h) { y = Neg(x) h = Cast<to = 16>(x) }")
    outputs = model.run(torch.ones(5))
    assert model.run(np.zeros(0, np.float32))["y"].shape == (0,)
    del model
    assert outputs["h"].dtype == np.float32 and (outputs["h"] == 1).all() and (outputs["y"] == -1).all()
    assert not outputs["y"].flags.owndata and torch.from_dlpack(outputs["y"]).data_ptr() == outputs["y"].ctypes.data


def test_a_contiguous_input_is_not_copied(tmp_path):
    load_graph(tmp_path, "g (float[n] x) => (int64 n) { n = Size(x) }")
    # The zeros are never touched, so only a copy would take memory.
    code = """import planish, resource, sys, numpy, torch
model = planish.load(sys.argv[1])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for x in numpy.zeros(2**28, "f4"), torch.from_numpy(numpy.zeros(2**28, "f4")):
    assert model.run(x)["n"] == 2**28
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)"""
    assert int(python(code, tmp_path / "graph.onnx", check=True).stdout) * 1024 < 2**28


def test_generation_is_that_of_the_command(command, tiny_file):
    model, pieces = planish.load(tiny_file), []
    result = model.generate("Hi", on_text=pieces.append, **GREEDY)
    assert result.ids == command.greedy(tiny_file, "Hi", 12, "--ignore-eos")["ids"]
    assert ("".join(pieces), result.stop_reason) == (result.text, "max_tokens")

    reply = model.generate([{"role": "user", "content": "Hi"}], max_tokens=9, seed=3, top_k=20, stop="zzz")
    printed = command.json("run", tiny_file, "-p", "Hi", "-n", 9, "--seed", 3, "--top-k", 20)
    assert (reply.ids, reply.prompt_ids) == (printed["ids"], printed["prompt_ids"])
    assert dataclasses.asdict(reply).keys() <= printed.keys()


def test_a_callback_may_raise_but_not_reenter(tiny_file):
    model = planish.load(tiny_file)
    expected = model.generate("Hi", **GREEDY).ids
    with pytest.raises(ZeroDivisionError):
        model.generate("Hi", on_text=lambda piece: 1 / 0, **GREEDY)
    with pytest.raises(planish.UsageError, match="middle of a call"):
        model.generate("Hi", on_text=model.generate, **GREEDY)
    assert model.generate("Hi", **GREEDY).ids == expected


def test_threads_that_share_a_model(tiny_file):
    model = planish.load(tiny_file)

    def work(n):
        return model.generate("ab" * n, **GREEDY).ids, model.run(random_ids(1, n))["logits"].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 25))) == list(map(work, range(1, 25)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_the_model(tiny_file):
    model = planish.load(tiny_file, threads=2)
    expected = model.generate("Hi", **GREEDY).ids
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(model.generate("Hi", **GREEDY).ids != expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_ctrl_c_stops_the_main_thread_alone(endless, tmp_path):
    """The timer can fire only if the call has released the GIL."""
    other, is_over = planish.load(tmp_path / "graph.onnx", threads=1), threading.Event()

    def keep_running():
        while not is_over.is_set():
            assert other.run(10_000, 1.0)["y"] == 1

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_running)
        try:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
                endless.run(10**15, 1.0)
        finally:
            is_over.set()
        running.result()
    assert endless.run(3, 1.0)["y"] == -1


def test_python_may_exit_while_a_daemon_thread_runs(tiny_file):
    code = """import planish, sys, threading, time
model = planish.load(sys.argv[1])
def work():
    while True:
        model.generate("Hi", max_tokens=2, on_text=len), model.run([[1, 2]])
threading.Thread(target=work, daemon=True).start()
time.sleep(0.5)"""
    result = python(code, tiny_file)
    assert (result.returncode, result.stderr) == (0, "")


def test_errors_have_their_kinds(tiny_model, tmp_path):
    with pytest.raises(planish.Error, match="missing.planish"):
        planish.load(tmp_path / "missing.planish")
    with pytest.raises(planish.BudgetError):
        planish.quantize(tiny_model, tmp_path / "out.planish", size="1kB")
    for options in (
        {"weights": "int9"},
        {"size": "big"},
        {"size": 0},
        {"bits": 0},
        {"threads": "all"},
        {"calib": []},
        {"calib": 5},
        {"calib": ["text", np.ones(3)]},
    ):
        with pytest.raises(planish.UsageError):
            planish.quantize(tiny_model, tmp_path / "out.planish", **options)
    with pytest.raises(planish.UsageError, match="planish.compile"):
        planish.quantize(torch.nn.ReLU())
    with pytest.raises(planish.UsageError, match="role"):
        planish.load(tiny_model).generate([{"role": "user", "content": "Hi", "tool_calls": []}])
    assert not os.listdir(tmp_path)


def assert_same_fields(result, printed):
    for name, value in dataclasses.asdict(result).items():
        if name in printed and not name.endswith(("_per_s", "seconds", "_ms")):
            assert value == printed[name], name


def test_quantize_and_evaluate_are_those_of_the_command(command, tiny_model, tmp_path):
    out = tmp_path / "out.planish"
    printed = command.json(
        "quantize", tiny_model, "-o", out, "--method", "rtn", "--weights", "int8", "--exclude", "up_"
    )
    written = out.read_bytes()
    report = planish.quantize(planish.load(tiny_model), out, method="rtn", weights="int8", exclude="up_")
    assert out.read_bytes() == written and report.kl > 0
    assert_same_fields(report, printed)

    scores = planish.evaluate(out, reference=planish.load(tiny_model), context=32, limit=3)
    printed = command.json("eval", out, "--reference", tiny_model, "--context", 32, "--limit", 3)
    assert scores.count == 93
    assert_same_fields(scores, printed["results"][0])


def test_text_from_an_iterable_is_that_of_a_file(tiny_model, tmp_path):
    texts = [f"Line {n} is about the café on street {n * n}.\n" * 4 for n in range(8)]
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]
    lines = [*({"text": text} for text in texts), {"messages": chat}]
    (tmp_path / "text.jsonl").write_text("\n".join(map(json.dumps, lines)))
    expected = planish.evaluate(tiny_model, tmp_path / "text.jsonl", context=64)
    for data in iter([*texts, chat]), lines, [*torch.utils.data.DataLoader(texts, batch_size=3), chat]:
        assert planish.evaluate(tiny_model, data, context=64) == dataclasses.replace(expected, data="the given text")
    report = planish.quantize(tiny_model, tmp_path / "out.planish", effort="quick", calib=texts, data=[chat * 9])
    assert report.calibration == "the given text" and 0 < report.calibration_tokens <= len("".join(texts).encode()) + 8


def test_a_saved_model_runs_alike_and_a_changed_source_is_noticed(tiny_model, tmp_path):
    source, path = planish.load(tiny_model), tmp_path / os.fsdecode(b"caf\xe9.planish")
    source.save(path)
    saved = planish.load(path)
    assert saved.generate("Hi", **GREEDY).ids == source.generate("Hi", **GREEDY).ids
    planish.quantize(tiny_model, path, method="rtn")
    with pytest.raises(planish.Error, match="has changed since"):
        planish.evaluate(saved)


def test_a_loaded_adapter_keeps_its_base(tiny_model, tmp_path):
    peft.get_peft_model(reference_model(tiny_model), peft.LoraConfig(r=2)).save_pretrained(tmp_path)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    with pytest.raises(planish.UsageError, match="another base"):
        planish.evaluate(tiny_model, reference=planish.load(tmp_path, base=tiny_model), limit=1)
    scores = planish.evaluate(planish.load(tmp_path, base=tiny_model), reference=tiny_model, limit=1)
    assert scores.kl == 0 and scores.token_differences.differing == 0 < scores.token_differences.compared


def test_transcription_is_that_of_the_command(command, hub_model, tmp_path):
    whisper, path = hub_model("openai/whisper-tiny"), write_wav(tmp_path / "a.wav", np.zeros(100))
    printed = command.json("run", whisper, "--audio", path, "--language", "en")
    assert dataclasses.asdict(planish.load(whisper).transcribe(path, language="en")) == printed
