"""Seeded ONNX graphs, made of the patterns that planish rewrites and of near misses of them.

Every step keeps values near unit size and is continuous in what was computed before, so rounding stays small.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 31, 32, 33, 48, 64]
MOST_ELEMENTS = 40_000
ACTIVATIONS = ["Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Softplus", "Softsign", "Erf"]


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    """Each step_ method builds on `x` and gives its result, or None if `x` does not suit it."""

    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.chance.choice([17, 18, 21])
        self.nodes, self.constants, self.inputs, self.values, self.feed = [], [], [], [], {}
        self.count = 0
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        x, left = self.input(self.any_shape()), self.chance.randint(1, 9)
        while left:
            source = x if self.maybe(0.8) else self.chance.choice(self.values)
            if result := self.chance.choice(steps)(source):
                x, left = result, left - 1
        # An output within a pattern must keep that from being fused away.
        computed = [value for value in self.values if value.name not in self.feed]
        outputs = dict.fromkeys([x, *self.chance.choices(computed, k=self.chance.choice([0, 0, 1, 3]))])
        graph = helper.make_graph(self.nodes, "random", self.inputs, list(map(self.port, outputs)), self.constants)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def maybe(self, share=0.5):
        return self.chance.random() < share

    def pick(self, *choices):
        return self.chance.choice(choices)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def any_shape(self):
        while math.prod(shape := self.chance.choices(LENGTHS, k=self.pick(1, 2, 2, 3, 3, 4, 4, 4, 4, 5))) > 20_000:
            pass
        return tuple(shape)

    def any_axis(self, x):
        return self.chance.randrange(-x.rank, x.rank) if self.maybe(0.6) else -1

    def port(self, value):
        return helper.make_tensor_value_info(value.name, TensorProto.FLOAT, [None] * value.rank)

    def input(self, shape, dtype=np.float32):
        value, noise = Value(self.name(), tuple(shape)), self.numbers.normal(size=shape)
        self.feed[value.name] = np.asarray(noise > -0.5 if dtype is bool else noise, dtype)
        axes = [self.pick(f"n{length}", None) if self.maybe(0.25) else length for length in shape]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(value.name, kind, axes))
        if dtype is np.float32 and shape:
            self.values.append(value)
        return value

    def constant(self, data, dtype=np.float32):
        array = np.asarray(data, dtype)
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return Value(self.constants[-1].name, array.shape)

    def integers(self, data):
        return self.constant(data, np.int64)

    def weight(self, shape, terms=1):
        return self.constant(self.numbers.normal(size=shape) / math.sqrt(terms))

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.chance.randint(0, len(shape)) :]
        return tuple(length if self.maybe(0.6) else 1 for length in kept)

    def node(self, kind, *operands, shape=None, keep=True, **attributes):
        """Numbers become constants. `keep` offers the result to later steps."""
        operands = [self.constant(each) if isinstance(each, float | int) else each for each in operands]
        if kind in ("Add", "Mul") and self.maybe():
            operands.reverse()
        shape = np.broadcast_shapes(*(each.shape for each in operands if each)) if shape is None else shape
        result = Value(self.name(), tuple(shape))
        self.nodes.append(helper.make_node(kind, [x.name if x else "" for x in operands], [result.name], **attributes))
        if keep and result.rank:
            self.values.append(result)
        return result

    def nearly(self, number):
        return number * 1.1 if self.maybe(0.15) else number

    def reduce(self, kind, x, axes, keeps=True):
        gone = {axis % x.rank for axis in axes}
        shape = [1 if axis in gone else length for axis, length in enumerate(x.shape) if keeps or axis not in gone]
        if self.opset >= 18 or kind == "ReduceSum":
            return self.node(kind, x, self.integers(axes), shape=shape, keepdims=keeps)
        return self.node(kind, x, shape=shape, axes=axes, keepdims=keeps)

    def reshape(self, x, shape):
        wanted = list(shape)
        if self.maybe():
            wanted[self.chance.randrange(len(shape))] = -1
        target = self.integers(wanted)
        if shape[0] == x.shape[0] and wanted[0] > 0 and self.maybe():
            first = self.node("Shape", x, shape=(1,), end=1, keep=False)
            target = self.node("Concat", first, self.integers(wanted[1:]), shape=(len(shape),), axis=0, keep=False)
        return self.node("Reshape", x, target, shape=shape)

    def transpose(self, x, order):
        return self.node("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)

    def resized(self, x, axis, length):
        shape = list(x.shape)
        shape[axis] = length
        return shape

    def finish_layer(self, y, x):
        for step in self.step_constant_arithmetic, self.step_batch_norm, self.step_activation:
            if self.maybe(0.4):
                y = step(y) or y
        if y.shape == x.shape and self.maybe():
            y = self.node("Add", x, y)
            return self.step_activation(y) if self.maybe() else y
        return y

    def step_activation(self, x):
        match self.chance.randrange(8):
            case 0:
                return self.node("Mul", x, self.node("Sigmoid", self.node("Mul", x, 1.702) if self.maybe(0.3) else x))
            case 1:
                step = self.node("Add", self.node("Erf", self.node("Div", x, self.nearly(2**0.5))), self.nearly(1.0))
                return self.node("Mul", self.node("Mul", x, step), self.nearly(0.5))
            case 2:
                cubic = self.node(
                    "Add",
                    x,
                    self.node("Mul", self.node("Pow", x, 3.0, keep=False), self.nearly(0.044715), keep=False),
                    keep=False,
                )
                step = self.node("Tanh", self.node("Mul", cubic, self.nearly(math.sqrt(2 / math.pi)), keep=False))
                return self.node("Mul", self.node("Mul", x, 0.5), self.node("Add", step, 1.0))
            case 3:
                return self.node("Clip", x, self.pick(0.0, -0.5, None), self.pick(6.0, 0.5, None))
            case 4:
                return self.node("PRelu", x, self.weight(self.narrowed(x.shape), 4))
        return self.node(self.chance.choice([*ACTIVATIONS, "Relu", "Neg", "Abs", "Identity"]), x)

    def step_constant_arithmetic(self, x):
        per_channel = x.shape[1:2] + (1,) * (x.rank - 2)
        shape = self.pick((), x.shape[-1:], per_channel, self.narrowed(x.shape), (1,) * min(x.rank + 1, 5))
        other = self.constant(self.numbers.uniform(0.6, 1.4, shape) * self.numbers.choice([-1, 1], shape))
        kind = self.pick("Add", "Sub", "Mul", "Div")
        return self.node(kind, other, x) if kind == "Sub" and self.maybe() else self.node(kind, x, other)

    def step_arithmetic(self, x):
        alike = [
            each
            for each in self.values
            if all(a in (1, b) for a, b in zip(each.shape[::-1], x.shape[::-1], strict=False)) and each.rank <= x.rank
        ]
        other = self.chance.choice(alike) if self.maybe(0.7) else self.input(self.narrowed(x.shape))
        match kind := self.pick("Add", "Sub", "Mul", "Div", "Max", "Min", "Mean", "Where"):
            case "Mul":
                other = self.node(self.pick("Sigmoid", "Tanh"), other)
            case "Div":
                other = self.node("Add", self.node("Abs", other), 1.0)
            case "Where":
                return self.node(kind, self.input(self.narrowed(x.shape), bool), x, other)
        return self.node(kind, x, other)

    def step_linear(self, x):
        width, outputs = x.shape[-1], self.pick(x.shape[-1], self.chance.choice(LENGTHS))
        shape = self.resized(x, -1, outputs)
        if math.prod(shape) > MOST_ELEMENTS:
            return None
        if x.rank == 2 and self.maybe():
            turned = self.maybe()
            weight = self.weight((outputs, width) if turned else (width, outputs), width)
            bias = self.pick(None, self.weight(self.narrowed(shape)))
            factors = {"alpha": self.pick(1.0, 0.5), "beta": self.pick(1.0, -0.5)}
            return self.finish_layer(self.node("Gemm", x, weight, bias, shape=shape, transB=turned, **factors), x)
        weight = self.weight((width, outputs), width)
        y = self.node("MatMul", x, weight, shape=shape)
        if self.maybe(0.3):
            second = weight if self.maybe(0.2) else self.weight(weight.shape, width)
            y = self.node(
                "Tanh", self.node("Mul", self.step_activation(y), self.node("MatMul", x, second, shape=shape))
            )
        return self.finish_layer(y, x)

    def window(self, x):
        """Attributes that fit, and the lengths that they give."""
        side = self.pick(1, 2, 3, 3, 3, 5)
        kernel = [side if self.maybe(0.8) else self.pick(1, 3) for _ in x.shape[2:]]
        strides = [self.pick(1, 1, 1, 2)] * len(kernel)
        pads = [k // 2 for k in kernel] * 2 if self.maybe(0.7) else [self.chance.randrange(k) for k in kernel * 2]
        dilation = self.pick(1, 1, 1, 2)
        spans = [n + pads[i] + pads[i + len(kernel)] - dilation * (kernel[i] - 1) for i, n in enumerate(x.shape[2:])]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": [dilation] * len(kernel)}
        return attributes, [(span - 1) // strides[0] + 1 for span in spans]

    def step_convolution(self, x, groups=None):
        if x.rank < 3:
            return None
        channels = x.shape[1]
        groups = groups or self.pick(1, 1, 1, channels, math.gcd(channels, 4))
        outputs = self.pick(channels, groups * max(self.chance.choice(LENGTHS) // groups, 1))
        attributes, lengths = self.window(x)
        if min(lengths) < 1 or math.prod(shape := [x.shape[0], outputs, *lengths]) > MOST_ELEMENTS:
            return None
        filter_shape = [channels // groups, *attributes["kernel_shape"]]
        weight, bias = self.weight([outputs, *filter_shape], math.prod(filter_shape)), self.weight([outputs])
        y = self.finish_layer(
            self.node("Conv", x, weight, self.pick(None, bias), shape=shape, group=groups, **attributes), x
        )
        return (y.rank == x.rank and self.maybe(0.4) and self.step_convolution(y, self.pick(1, y.shape[1]))) or y

    def step_transposed_convolution(self, x):
        if x.rank not in (3, 4):
            return None
        side, stride, outputs = self.pick(1, 2, 3), self.pick(1, 2), self.chance.choice(LENGTHS)
        shape = [x.shape[0], outputs, *((length - 1) * stride + side for length in x.shape[2:])]
        if math.prod(shape) > MOST_ELEMENTS:
            return None
        weight = self.weight([x.shape[1], outputs] + [side] * (x.rank - 2), x.shape[1] * side)
        return self.finish_layer(self.node("ConvTranspose", x, weight, shape=shape, strides=[stride] * (x.rank - 2)), x)

    def step_pooling(self, x):
        if x.rank < 3:
            return None
        if self.maybe(0.25):
            return self.node(
                self.pick("GlobalAveragePool", "GlobalMaxPool"), x, shape=x.shape[:2] + (1,) * (x.rank - 2)
            )
        attributes, lengths = self.window(x)
        if min(lengths) < 1 or attributes.pop("dilations")[0] > 1:
            return None
        kind, more = self.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": self.maybe()}))
        return self.node(kind, x, shape=[*x.shape[:2], *lengths], **attributes, **more)

    def step_batch_norm(self, x):
        if x.rank < 2:
            return None
        gain, variance = (self.constant(self.numbers.uniform(0.5, 1.5, x.shape[1])) for _ in range(2))
        shift, mean = (self.weight(x.shape[1:2], 4) for _ in range(2))
        return self.node("BatchNormalization", x, gain, shift, mean, variance, shape=x.shape)

    def step_norm(self, x):
        # The large epsilon bounds how much a nearly constant row magnifies rounding.
        epsilon, axis = 0.1, self.any_axis(x)
        if self.maybe(0.25):
            gain, bias = self.weight(x.shape[axis:]), self.pick(None, self.weight(x.shape[axis:]))
            return self.node("LayerNormalization", x, gain, bias, shape=x.shape, axis=axis, epsilon=epsilon)
        if x.rank > 2 and self.maybe(0.2):
            gain, bias = self.weight(x.shape[1:2]), self.weight(x.shape[1:2])
            return self.node("InstanceNormalization", x, gain, bias, shape=x.shape, epsilon=epsilon)
        if self.maybe():
            x = self.node("Sub", x, self.reduce("ReduceMean", x, [axis if self.maybe(0.9) else self.any_axis(x)]))
        squares = self.node("Pow", x, 2.0, keep=False) if self.maybe() else self.node("Mul", x, x, keep=False)
        size = self.node("Sqrt", self.node("Add", self.reduce("ReduceMean", squares, [axis]), epsilon))
        y = self.node("Div", x, size) if self.maybe() else self.node("Mul", x, self.node("Reciprocal", size))
        for kind in "Mul", "Add":
            if self.maybe(0.7):
                y = self.node(kind, y, self.weight(self.pick(x.shape[-1:], x.shape[-1:], self.narrowed(x.shape))))
        return y

    def step_attention(self, x):
        heads = math.gcd(x.shape[-1], self.pick(1, 2, 4))
        if x.rank != 3 or x.shape[0] * heads * x.shape[1] ** 2 > MOST_ELEMENTS:
            return None
        batch, length, width = x.shape

        def heads_of(order):
            projected = self.node("MatMul", x, self.weight((width, width), width), shape=x.shape)
            return self.transpose(self.reshape(projected, (batch, length, heads, width // heads)), order)

        shape = (batch, heads, length, length)
        scores = self.node("MatMul", heads_of([0, 2, 1, 3]), heads_of([0, 2, 3, 1]), shape=shape, keep=False)
        scores = self.node("Div", scores, width**0.5) if self.maybe() else self.node("Mul", scores, width**-0.5)
        if self.maybe(0.3):
            scores = self.node("Add", scores, self.constant(np.triu(np.full(shape[2:], -np.inf), 1)), keep=False)
        elif self.maybe():
            scores = self.node("Where", self.input(self.narrowed(shape), bool), scores, -1e4, keep=False)
        elif self.maybe():
            scores = self.node("Add", scores, self.input(self.narrowed(shape)))
        weights, values = self.node("Softmax", scores, axis=self.pick(-1, -1, 3, 2)), heads_of([0, 2, 1, 3])
        mixed = self.node("MatMul", weights, values, shape=values.shape)
        return self.reshape(self.transpose(mixed, [0, 2, 1, 3]), x.shape)

    def step_reduction(self, x):
        if self.maybe(0.3):
            return self.node(self.pick("Softmax", "LogSoftmax"), x, axis=self.any_axis(x))
        axes = self.chance.sample(range(x.rank), self.chance.randint(1, x.rank))
        kind = self.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp")
        y = self.reduce(kind, x, axes, len(axes) == x.rank or self.maybe())
        return self.node("Sub", x, y) if y.rank == x.rank and self.maybe() else y

    def step_layout(self, x):
        axis = self.chance.randrange(x.rank)
        match self.chance.randrange(5):
            case 0 if x.rank > 1 and axis > 0:
                return self.reshape(x, (*x.shape[: axis - 1], x.shape[axis - 1] * x.shape[axis], *x.shape[axis + 1 :]))
            case 1 if x.rank < 5:
                part = math.gcd(x.shape[axis], self.pick(2, 4, 3))
                return self.reshape(x, (*x.shape[:axis], x.shape[axis] // part, part, *x.shape[axis + 1 :]))
            case 2 if x.rank < 5:
                return self.node("Unsqueeze", x, self.integers([axis]), shape=(*x.shape[:axis], 1, *x.shape[axis:]))
            case 3 if x.rank > 1 and x.shape[axis] == 1:
                return self.node("Squeeze", x, self.integers([axis]), shape=x.shape[:axis] + x.shape[axis + 1 :])
        return self.transpose(x, self.chance.sample(range(x.rank), x.rank))

    def step_selection(self, x):
        axis = self.any_axis(x)
        length = x.shape[axis]
        if self.maybe(0.3):
            places = self.numbers.integers(-length, length, self.chance.randint(1, length))
            return self.node("Gather", x, self.integers(places), shape=self.resized(x, axis, len(places)), axis=axis)
        start, end = (self.chance.randint(-length, length) for _ in range(2))
        step = self.pick(1, 1, 2, -1)
        if not (count := len(range(length)[start:end:step])):
            return None
        bounds = (self.integers([each]) for each in (start, end, axis, step))
        return self.node("Slice", x, *bounds, shape=self.resized(x, axis, count))

    def step_growth(self, x):
        if math.prod(x.shape) > MOST_ELEMENTS // 4:
            return None
        axis = self.chance.randrange(x.rank)
        length, once = x.shape[axis], Value("", (1,) * x.rank)
        doubled = self.resized(x, axis, 2 * length)
        match self.chance.randrange(5):
            case 0:
                other = self.chance.choice([each for each in self.values if each.shape == x.shape])
                return self.node("Concat", x, other, shape=doubled, axis=axis)
            case 1:
                return self.node("Tile", x, self.integers(self.resized(once, axis, 2)), shape=doubled)
            case 2 if length == 1:
                return self.node("Expand", x, self.integers(self.resized(once, axis, 2)), shape=doubled)
            case 3 if x.rank == 4:
                mode, shape = self.pick("nearest", "linear"), (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3])
                return self.node("Resize", x, None, self.constant([1, 1, 2, 2]), shape=shape, mode=mode)
        pads = np.zeros((2, x.rank), int)
        pads[:, axis] = self.numbers.integers(0, min(length, 3), 2)
        shape, mode = self.resized(x, axis, length + int(pads.sum())), self.pick("constant", "edge", "reflect")
        y = self.node("Pad", x, self.integers(pads.ravel()), self.pick(None, 0.5), shape=shape, mode=mode)
        return (self.maybe() and self.pick(self.step_convolution, self.step_pooling)(y)) or y

    def body(self, x, inputs=(), outputs=()):
        """A subgraph that gives a value of the shape of `x`, and may read any from outside."""
        outside = self.nodes, self.values
        self.nodes, self.values = [], [*self.values, x]
        y = self.port(self.step_activation(self.step_arithmetic(x)))
        nodes, (self.nodes, self.values) = self.nodes, outside
        return helper.make_graph(nodes, "body", inputs, [*outputs, y])

    def step_control_flow(self, x):
        if self.maybe():
            condition = self.input((), bool) if self.maybe(0.7) else self.constant(self.maybe(), bool)
            return self.node("If", condition, shape=x.shape, then_branch=self.body(x), else_branch=self.body(x))
        carried = Value(self.name(), x.shape)
        turn, goes_on = (
            helper.make_tensor_value_info(self.name(), kind, []) for kind in (TensorProto.INT64, TensorProto.BOOL)
        )
        body = self.body(carried, [turn, goes_on, self.port(carried)], [goes_on])
        return self.node(
            "Loop", self.integers(self.chance.randrange(4)), self.constant(True, bool), x, shape=x.shape, body=body
        )
