"""Sequences and optionals inside ONNX models give what ONNX Runtime gives."""

# ruff: noqa: F811
import numpy as np
import pytest
import torch
from onnx_support import check, export, normal, run, save, scripted  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")


class StoppingLstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.LSTMCell(4, 40)

    def forward(self, x):
        h, c = torch.zeros(x.size(1), 40), torch.zeros(x.size(1), 40)
        outputs: list[torch.Tensor] = []
        while len(outputs) < x.size(0) and bool(h.abs().sum() < 6):
            h, c = self.cell(x[len(outputs)], (h, c))
            outputs.append(h)
        return torch.stack(outputs)


class RaggedFilter(torch.nn.Module):
    def forward(self, x):
        kept = [x[0]]
        rows = x.unbind(0)
        for i in range(len(rows)):
            if bool(rows[i].sum() > 0):
                for j in range(2):
                    kept.append(rows[i][:, : i + j])
        return torch.cat(kept, 1)


class RunningSum(torch.nn.Module):
    def forward(self, x):
        sums: list[torch.Tensor] = []
        for i in range(x.size(0)):
            sums.append(sums[-1] + x[i] if i > 0 else x[i])
        return torch.stack(sums, 1)


class Squeezing(torch.nn.Module):
    def forward(self, x):
        return x.squeeze(1) + 1


@pytest.mark.parametrize("module", [StoppingLstm, RaggedFilter, RunningSum])
def test_scripted_loops_that_fill_a_list(check, tmp_path, module):
    torch.manual_seed(1)
    model = export(scripted(module()), normal(3, 2, 4), tmp_path / "m.onnx", {0: "length", 1: "batch"})
    for shape in (1, 1, 4), (9, 3, 4):
        check(model, {"x": normal(*shape)})


def test_a_list_that_only_grows_is_not_carried(planish, tmp_path):
    model = export(scripted(RaggedFilter()), normal(3, 2, 4), tmp_path / "m.onnx", {0: "length", 1: "batch"})
    graph = planish("inspect", model, "--ir", "graph").stdout
    assert graph.count("carried=0") == graph.count("carried=") > 0


@pytest.mark.parametrize("length", ["n", "7"])
def test_every_operator_on_known_and_open_lengths(check, save, length):
    model = save(f"""model (float[2, {length}] x, int64 i) => (float[?, ?] y, float[?, ?] z, int64 count) {{
        three = Constant <value = int64 {{3}}> ()
        back = Constant <value = int64 {{-2}}> ()
        pieces = SplitToSequence <axis = 1> (x, three)
        more = SequenceInsert (pieces, x, i)
        again = SequenceInsert (more, x, back)
        fewer = SequenceErase (again, i)
        least = SequenceErase (fewer)
        mapped = SequenceMap (least, three) <body = f (float[?, ?] a, int64 b) => (float[?, ?] c) {{
            factor = Cast <to = 1> (b)
            c = Mul (a, factor)
        }}>
        y = ConcatFromSequence <axis = -1> (mapped)
        z = SequenceAt (again, i)
        count = SequenceLength (least)
    }}""")
    for position in 0, 2, -1:
        check(model, {"x": normal(2, 7), "i": np.array(position)})


def test_an_optional_that_a_loop_fills(check, save):
    model = save("""model (float[n] x, int64 count) => (bool filled, float[?] y) {
        none = Optional <type = float[?]> ()
        go = Constant <value = bool {1}> ()
        last = Loop (count, go, none) <body = step (int64 i, bool on, optional(float[?]) before)
                                                   => (bool more, optional(float[?]) after) {
            more = Identity (on)
            has = OptionalHasElement (before)
            sum = If (has) <then_branch = yes () => (float[?] a) { got = OptionalGetElement (before)  a = Add (got, x) },
                            else_branch = no () => (float[?] b) { b = Identity (x) }>
            after = Optional (sum)
        }>
        filled = OptionalHasElement (last)
        y = If (filled) <then_branch = yes () => (float[?] c) { c = OptionalGetElement (last) },
                         else_branch = no () => (float[?] d) { d = Neg (x) }>
    }""")  # noqa: E501
    for count in 0, 3:
        check(model, {"x": normal(5), "count": np.array(count)})


def test_a_squeeze_of_an_open_axis_needs_it_to_be_1(planish, run, check, tmp_path):
    model = export(Squeezing(), normal(3, 1, 4), tmp_path / "m.onnx", {0: "length", 1: "batch"})
    check(model, {"x": normal(5, 1, 4)})
    assert "only an axis of length 1" in run(model, {"x": normal(5, 2, 4)}, planish.error)
