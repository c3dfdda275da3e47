"""planish.compile and torch.compile, beside PyTorch and Keras."""

import copy
import gc
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from framework_models import Call, LoopingLstm, assert_close, small_cnn
from keras_models import keras_model
from torch import nn
from torch.jit._script import script

import planish

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_cnn_keeps_its_axes_open_and_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    module = small_cnn().train()
    module[0].eval()
    x = torch.randn(1, 3, 16, 16)
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    model = planish.compile(module, x)
    assert [each.training for each in module.modules()] == [each.training for each in before.modules()]
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)

    assert [(port.name, port.shape) for port in model.inputs] == [("input", (None, 3, None, None))]
    for shape in (1, 3, 16, 16), (5, 3, 9, 21):
        x = torch.randn(shape)
        assert_close(model.run(x)["output"], module.eval()(x))
    assert list(tmp_path.glob("planish-*"))
    del model
    gc.collect()
    assert not list(tmp_path.glob("planish-*"))


def test_a_transformers_model_with_keyword_inputs():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = transformers.BertModel(transformers.BertConfig(vocab_size=50, initializer_range=0.3, **sizes)).eval()

    def inputs(batch, length):
        mask = (torch.arange(length) < torch.randint(1, length + 1, (batch, 1))).long()
        return transformers.BatchEncoding({"attention_mask": mask, "input_ids": torch.randint(50, (batch, length))})

    model = planish.compile(module, {"input_ids": torch.ones(1, 6).long(), "attention_mask": torch.ones(1, 6).long()})
    assert [port.name for port in model.inputs] == ["input_ids", "attention_mask"]
    for given in inputs(3, 17), inputs(1, 1), inputs(2, 512):
        outputs, expected = model.run(given), module(**given)
        assert list(outputs) == ["last_hidden_state", "pooler_output"]
        for name in outputs:
            assert_close(outputs[name], expected[name])


def test_nested_and_constant_arguments():
    def call(pair, scale, *, unused):
        pair[0].mul_(scale)
        return {"sums": (pair[0] + pair[1], None, pair[1].sum()), "unused": unused}

    class Nested(nn.Module):
        forward = staticmethod(call)

    a, b = torch.ones(3), torch.arange(3.0)
    model = planish.compile(Nested(), {"pair": [a, b], "scale": 2, "unused": torch.ones(2)})
    assert a.tolist() == [1, 1, 1]
    outputs = model.run(pair_0=a, pair_1=b, unused=b)
    assert {name: x.tolist() for name, x in outputs.items()} == {"sums_0": [2, 3, 4], "sums_2": 3, "unused_": [0, 1, 2]}


# Each with lengths that must work. Any other must work too, or be refused.
SIZE_TRAPS = {
    "a loop over a length": (lambda x: sum(x[:, n] * n for n in range(x.shape[1])), [6]),
    "a branch far above": (lambda x: x * 2 if x.shape[1] > 20 else x + 1, range(1, 21)),
    "a branch on parity": (lambda x: x * 2 if x.shape[1] % 2 else x + 1, range(2, 30, 2)),
    "a branch on a product": (lambda x: x * 2 if x.numel() // 3 > 15 else x + 1, range(2, 16)),
    "a branch on a float": (lambda x: x * 2 if x.shape[1] ** 0.5 > 5 else x + 1, [6]),
    "a branch on one": (lambda x: x * 2 if x.shape[1] == 1 else x + 1, range(2, 30)),
    "a squeeze": (lambda x: x.squeeze() + 1, [6]),
}


@pytest.mark.parametrize("trap", SIZE_TRAPS)
def test_a_size_that_tracing_froze_gives_an_error_never_a_wrong_result(trap, tmp_path):
    function, must_work = SIZE_TRAPS[trap]
    planish.compile(Call(function), torch.randn(3, 6)).save(tmp_path / "saved.planish")
    model = planish.load(tmp_path / "saved.planish")
    for batch, length in [(batch, length) for batch in (3, 1, 7) for length in range(1, 30)]:
        x = torch.randn(batch, length)
        try:
            assert_close(model.run(x)["output"], function(x))
        except planish.Error as error:
            assert "converted only for sizes where" in str(error) or "but the model takes" in str(error)
            assert batch != 3 or length not in must_work


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + 1 if x.sum() > 0 else x, "torch.cond"),
        (lambda x: x + torch.randn_like(x), "random"),
        (lambda x: x @ x, "fails on the example"),
        (lambda x: None, "no tensors"),
    ],
)
def test_a_module_that_cannot_be_converted(function, cause):
    with pytest.raises(planish.Error, match=cause):
        planish.compile(Call(function), torch.randn(2, 3))


def test_an_example_of_zeros():
    model = planish.compile(Call(lambda x: x.topk(2).indices), torch.zeros(1, 30))
    assert model.run([[1.0, 5.0, 3.0]])["output"].tolist() == [[1, 2]]


def test_a_module_that_keeps_state_is_refused_and_left_as_it_was():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.calls = nn.Buffer(torch.zeros(())), 0

        def forward(self, x):
            self.calls += 1
            return x + self.total.add_(1)

    module = Counter()
    with pytest.raises(planish.Error, match="keeps state"):
        planish.compile(module, torch.ones(2))
    assert (module.total, module.calls) == (0, 0)


@pytest.mark.parametrize("prepare", [script, lambda module: module], ids=["scripted", "eager"])
def test_an_lstm_with_a_loop_that_depends_on_the_data(prepare, capfd):
    module = prepare(LoopingLstm())
    model = planish.compile(module, torch.rand(2, 9, 4))
    steps = set()
    for x in torch.rand(2, 9, 4), torch.rand(3, 30, 4) / 4, torch.rand(1, 20, 4) * 3:
        expected = module(x)
        steps.add(len(expected[0]))
        for found, wanted in zip(model.run(x).values(), expected, strict=True):
            assert_close(found, wanted)
    assert len(steps) == 3 and module.training and capfd.readouterr() == ("", "")


def test_a_script_with_a_constant_argument():
    @script
    def repeat(x, times: int = 3):
        for _ in range(times):
            x = x * 2
        return x

    assert planish.compile(repeat, torch.ones(2)).run(np.ones(5, np.float32))["output"].tolist() == [8] * 5


def test_torch_lstm():
    module = nn.LSTM(4, 6, batch_first=True)
    model, x = planish.compile(module, torch.randn(1, 5, 4)), torch.randn(3, 8, 4)
    outputs, (sequence, (hidden, _)) = model.run(x), module(x)
    assert_close(outputs["output_0"], sequence)
    assert_close(outputs["output_1_0"], hidden)


@pytest.mark.parametrize("dim", [torch.export.Dim("n", min=3, max=20), torch.export.Dim.AUTO], ids=["range", "auto"])
def test_an_exported_program_keeps_its_limits(dim, tmp_path):
    module = Call(lambda x: x * 2 if x.shape[1] > 20 else x + 1)
    torch.export.save(torch.export.export(module, (torch.ones(2, 6),), dynamic_shapes=({1: dim},)), tmp_path / "m.pt2")
    model = planish.compile(torch.export.load(tmp_path / "m.pt2"))
    assert (model.run(torch.ones(2, 20))["output"] == 2).all()
    with pytest.raises(planish.Error, match="<= 20"):
        model.run(torch.ones(2, 21))


def test_what_holds_no_graph():
    with pytest.raises(planish.UsageError, match=r"load_state_dict\(state_dict\)\n +planish.compile"):
        planish.compile(small_cnn().state_dict(), torch.ones(1))
    with pytest.raises(planish.UsageError, match="Give an example"):
        planish.compile(small_cnn())
    with pytest.raises(planish.UsageError, match="cannot compile a builtin_function"):
        planish.compile(len, torch.ones(1))


@pytest.mark.parametrize("kind", ["cnn", "lstm", "two inputs"])
def test_keras_on_its_torch_back_end(kind, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    original = keras_model(kind)
    model = planish.compile(original)
    assert [port.name for port in model.inputs] == [each.name for each in original.inputs]
    for batch in 1, 5:
        arrays = [torch.randn(batch, *each.shape[1:]) for each in original.inputs]
        assert_close(model.run(*arrays)["scores"], original(arrays if len(arrays) > 1 else arrays[0]))


def test_keras_2_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    original = keras_model("cnn")
    monkeypatch.setattr("keras.__version__", "2.15.0")
    with pytest.raises(planish.Error, match=r"Keras 2\.15\.0.*SavedModel"):
        planish.compile(original)


@pytest.fixture
def compile_with_planish():
    from planish._torch_backend import compile_graph

    torch.compiler.reset()
    return lambda module: torch.compile(module, backend=compile_graph)


def test_torch_compile_follows_sizes_and_weights(compile_with_planish, monkeypatch):
    module = small_cnn().eval()
    compiled, runs, run = compile_with_planish(module), [], planish.Model.run
    monkeypatch.setattr(planish.Model, "run", lambda *args: runs.append(1) or run(*args))
    for batch in 2, 3, 7, 2:
        x, _ = torch.randn(batch, 3, 8, 8), runs.clear()
        with torch.inference_mode():
            assert_close(compiled(x), module(x))
        assert runs
        module[0].weight.data.mul_(2)
    assert len(runs) == 1


def test_torch_compile_across_a_graph_break(compile_with_planish):
    def function(x):
        length = x.shape[0] * 2
        y = x.relu().view(-1, 2, 2)
        return y * length if y.sum() > 3 else y - length

    compiled = compile_with_planish(function)
    for x in torch.ones(2, 4), torch.ones(3, 4), -torch.ones(5, 4):
        assert_close(compiled(x), function(x))


def test_torch_compile_is_for_inference(compile_with_planish):
    module, x = small_cnn(), torch.randn(2, 3, 8, 8)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(planish.Error, match=r"model.eval\(\)"):
        compile_with_planish(module.train())(x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    result = compile_with_planish(module.eval())(x)
    assert_close(result, module(x))
    with pytest.raises(planish.Error, match="no gradients"):
        result.sum().backward()


def test_torch_finds_the_back_end_without_an_import(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    installed = tmp_path / "planish-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: planish\nVersion: 0\n")
    target = project["entry-points"]["torch_dynamo_backends"]["planish"]
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nplanish = {target}\n")
    code = "import torch; print(torch.compile(lambda x: x + 1, backend='planish')(torch.ones(2)).tolist())"
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{Path(planish.__file__).parents[1]}"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "[2.0, 2.0]\n"
