"""Builder and GraphBuilder."""

import gc
import weakref

import pytest
import torch
from ops_support import Random, assert_close, assert_same, f32_error, int32, run

from planish import ops

ADD = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_ADD)
MUL = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_MUL)
NEG = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_NEG)
LINEAR = ops.LinearParam(has_bias=False)


def whole_numbers(*shape, seed=0, dtype=torch.float32):
    """Sums and products of these are exact."""
    return Random(seed).integers(dtype, *shape, low=-4, high=4)


def assert_equal(actual, expected):
    assert actual.dtype == expected.dtype and torch.equal(actual, expected)


def builder(*inputs, name="graph"):
    graph = ops.Builder(name)
    for each in inputs:
        graph.add_input(each)
    return graph, lambda op, *names: graph.add_node(list(names), op).get_output(0)


def feed_forward():
    graph, node = builder("x", "gamma", "w_up", "w_down", name="ffn")
    h = node(ops.RmsNormParam(ops.RmsNormParam.RmsNormType.RMS_NORM_NORM), "x", "gamma")
    h = node(ops.ActivationParam(ops.ACTIVATION_SWIGLU_FORWARD), node(LINEAR, h, "w_up"))
    graph.mark_output(node(ADD, "x", node(LINEAR, h, "w_down")))
    return graph.build()


def test_a_graph_follows_its_formula_as_shapes_change():
    operation, random = feed_forward(), Random()
    assert repr(operation) == "op name: ffn, input_num: 4, output_num: 1"
    gamma, up, down = (random.normal(torch.float32, *shape, spread=0.2) for shape in [(40,), (54, 40), (40, 27)])
    for rows in (5, 1, 70, 0, 5):
        x = random.normal(torch.float32, rows, 40)
        gate, wide = (torch.nn.functional.rms_norm(x.double(), (40,), gamma.double(), 1e-5) @ up.double().T).chunk(
            2, -1
        )
        exact = x.double() + (torch.nn.functional.silu(gate) * wide) @ down.double().T
        assert_close(*run(operation, x, gamma, up, down), torch.float32, exact, f32_error(100, 2))


def test_graphs_nest_and_share_an_operation():
    inner, node = builder("a", "b", name="inner")
    inner.mark_output(node(MUL, node(ADD, "a", "b"), "b"))
    step = inner.build()
    outer, node = builder("x", name="")
    first = node(step, "x", "y")
    outer.add_input("y")
    outer.add_input("unused")
    outer.mark_output(node(step, first, "x"))
    outer.mark_output(first)
    outer.mark_output(first)
    operation = outer.build()
    assert operation.name == "GraphOperation"
    x, y = whole_numbers(3, 5), whole_numbers(3, 5, seed=1)
    last, middle, again = run(operation, x, y, int32([7]))
    assert_equal(middle, (x + y) * y)
    assert_equal(again, middle)
    assert_equal(last, (middle + x) * x)
    assert again.data_ptr() != middle.data_ptr()
    with pytest.raises(RuntimeError, match="GraphOperation, node 0, inner, node 0, ElewiseOperation: the input 'y'"):
        run(operation, x, y.half(), x)


def test_a_reshape_is_asked_again_in_each_call():
    columns, seen = 2, []

    def shape_of(source):
        seen.append(source)
        return [source[0] // columns, columns]

    graph, node = builder("x")
    assert graph.reshape("x", shape_of, "matrix") is graph
    graph.mark_output(node(ops.TransposeParam([1, 0]), "matrix"))
    operation, x = graph.build(), whole_numbers(12)
    for columns in (2, 3, 2):
        assert_equal(*run(operation, x), x.view(-1, columns).T)
    assert seen[-1] == [12]
    columns = 5
    with pytest.raises(RuntimeError, match=r"'x' to 'matrix' turns \[12\] into \[2, 5\]"):
        run(operation, x)
    columns = 0
    with pytest.raises(ZeroDivisionError):
        run(operation, x)


def test_a_node_can_be_read_and_replaced_until_the_graph_is_built():
    graph, node = builder("x", "y")
    first = graph.add_node(["x", "y"], ADD)
    for _ in range(50):
        node(NEG, "x")
    assert (first.inTensorIds, first.outTensorIds) == (["x", "y"], ["node0_outTensor0_ElewiseOperation"])
    assert first.operation.name == "ElewiseOperation" and first.get_stream_id() == 0
    with pytest.raises(IndexError):
        first.get_output(1)
    graph.mark_output(first.get_output(0))
    adding = graph.build()
    first.set_op(ops.Operation(MUL))
    x, y = whole_numbers(7), whole_numbers(7, seed=1)
    assert_equal(*run(graph.build(), x, y), x * y)
    assert_equal(*run(adding, x, y), x + y)


def test_streams_wait_for_what_they_read_and_for_what_they_overwrite():
    graph = ops.Builder("lanes")
    x, w, k_cache, slots = map(graph.add_input, ["x", "w", "k_cache", "slots"])
    caching = ops.ReshapeAndCacheParam(kv_cache_cfg=ops.ReshapeAndCacheParam.KvCacheCfg.K_CACHE_V_BYPASS)

    def node(stream, op, *names):
        added = graph.add_node(list(names), op)
        added.set_stream_id(stream)
        return added.get_output(0)

    before = node(4, NEG, k_cache)
    branches = [node(stream, NEG, node(stream, NEG, node(stream, LINEAR, x, w))) for stream in range(4)]
    total = node(2, ADD, node(1, ADD, *branches[:2]), node(3, ADD, *branches[2:]))
    graph.reshape(total, lambda shape: [shape[0], 1, shape[1]], "k")
    node(5, caching, "k", k_cache, slots)
    for name in (before, node(0, NEG, k_cache)):
        graph.mark_output(name)
    operation = graph.build()
    for seed in range(4):
        x, w, cache = whole_numbers(3, 9, seed=seed), whole_numbers(8, 9), whole_numbers(1, 4, 1, 8)
        old = cache.clone()
        earlier, later = run(operation, x, w, cache, int32([2, 0, 3]))
        assert_equal(earlier, -old)
        assert_equal(cache[0, [2, 0, 3], 0], 4 * x @ w.T)
        assert_equal(later, -cache)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_an_input_that_is_named_as_an_output_is_written_in_place(dtype):
    graph = ops.GraphBuilder("in_place").set_input_output(["x", "y"], ["z", "same"])
    graph.reshape("x", lambda shape: [2, shape[0] // 2], "view").reshape("view", lambda shape: [6], "flat")
    graph.add_operation(ops.Operation(MUL), ["x", "y"], ["old"])
    graph.add_operation(ops.Operation(ops.TransposeParam([0])), ["x"], ["same"])
    graph.add_operation(ops.Operation(ADD), ["x", "y"], ["x"])
    graph.add_operation(ops.Operation(NEG), ["old"], ["old"])
    graph.add_operation(ops.Operation(ADD), ["old", "flat"], ["z"])
    x, y = whole_numbers(6, dtype=dtype), whole_numbers(6, seed=1, dtype=dtype)
    old = x.clone()
    z, same = run(graph.build(), x, y)
    assert_equal(x, old + y)
    assert_equal(z, x - old * y)
    assert_equal(same, old)


def test_attention_reads_the_cache_that_an_earlier_node_wrote():
    graph, node = builder("q", "k", "v", "kc", "vc", "slots", "table", "lengths")
    written = graph.add_node(["k", "v", "kc", "vc", "slots"], ops.ReshapeAndCacheParam())
    graph.mark_output(node(ops.PagedAttentionParam(8, 0.125, 2), "q", "kc", written.get_output(1), "table", "lengths"))
    graph.mark_output(written.get_output(0))
    random = Random()
    q, k, v = (random.normal(torch.float16, 2, heads, 64) for heads in (8, 2, 2))
    caches = [torch.zeros(4, 16, 2, 64, dtype=torch.float16) for _ in range(2)]
    mixed, k_cache = run(graph.build(), q, k, v, *caches, int32([0, 48]), int32([[0], [3]]), int32([1, 1]))
    assert_same(mixed, v.repeat_interleave(4, 1))
    assert k_cache is caches[0] and torch.equal(k_cache[3, 0], k[1])


def test_a_graph_of_two_thousand_nodes_and_three_hundred_ports():
    names = [f"x{index}" for index in range(300)]
    graph, node = builder(*names)
    for step in range(2100):
        names[step % 300] = node(NEG if step % 2 else ops.TransposeParam([1, 0]), names[step % 300])
    for name in names:
        graph.mark_output(name)
    inputs = list(whole_numbers(300, 2, 3))
    for index, output in enumerate(run(graph.build(), *inputs)):
        assert_equal(output, -inputs[index] if index % 2 else inputs[index].T)


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda g: ops.Builder("two words"), "cannot be called"),
        (lambda g: ops.GraphBuilder("a" * 129), "cannot be called"),
        (lambda g: g.mark_output("x"), "no node's output"),
        (lambda g: g.reshape("x", list, "view").mark_output("view"), "no node's output"),
        (lambda g: g.build(), "no nodes"),
        (lambda g: (g.add_node(["x"], ADD), g.build()), "ElewiseOperation has 2 inputs"),
        (lambda g: (g.add_node(["later"], NEG), g.build()), "'later' is read before"),
        (lambda g: (g.add_input("x"), g.build()), "two tensors are called 'x'"),
        (lambda g: g.add_node(["x"], NEG).set_stream_id(64), "stream id"),
        (lambda g: g.set_execute_streams([0]), "null"),
        (lambda g: (g.set_execute_streams([16]), g.add_node(["x"], NEG).set_stream_id(1), g.build()), "only 1 streams"),
        (lambda g: ops.GraphBuilder().add_operation(NEG, ["x"], ["y"]), "set_input_output"),
        (lambda g: ops.GraphBuilder().set_input_output(["x"], ["z"]).add_operation(NEG, ["x"], ["y"]).build(), "'z'"),
    ],
)
def test_a_bad_graph_is_refused(make, cause):
    with pytest.raises(RuntimeError, match=cause):
        make(builder("x")[0])


def test_nesting_cannot_explode():
    operation = ops.Operation(NEG)
    with pytest.raises(RuntimeError, match="The limits are"):
        for _ in range(40):
            graph, node = builder("x")
            graph.mark_output(node(operation, node(operation, "x")))
            operation = graph.build()


def test_an_input_that_is_written_must_not_share_memory_with_another():
    graph = ops.GraphBuilder().set_input_output(["h", "res"], ["y"]).add_operation(NEG, ["h"], ["t"])
    operation = graph.add_operation(NEG, ["res"], ["res"]).add_operation(ADD, ["t", "res"], ["y"]).build()
    x = torch.ones(4)
    assert operation.forward([x[:2], x[2:]])[0].tolist() == [-2, -2]
    with pytest.raises(ops.OperationError, match="'res' is updated in place, but shares memory with 'h'"):
        operation.forward([x[1:3], x[2:]])


def test_a_function_lives_as_long_as_its_graph_and_no_longer():
    class Layer:
        def __init__(self):
            inner, node = builder("x")
            inner.reshape("x", lambda shape: self.shape, "flat").mark_output(node(NEG, "flat"))
            outer, node = builder("x")
            outer.mark_output(node(inner.build(), "x"))
            self.shape, self.operation = [4], outer.build()

    layer = Layer()
    gc.collect()
    assert layer.operation.forward([torch.ones(2, 2)])[0].tolist() == [-1] * 4
    watcher = weakref.ref(layer)
    del layer
    gc.collect()
    assert watcher() is None
