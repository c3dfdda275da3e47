"""Conditions on the lengths of inputs, and how an ONNX graph comes to enforce them."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from planish._convert.onnx_edits import rename_values

# A number, the name of an axis, or an ONNX operator with its operands.
Formula: TypeAlias = int | str | tuple[Any, ...]

OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Add": ("+", operator.add),
    "Sub": ("-", operator.sub),
    "Mul": ("*", operator.mul),
    "Div": ("//", operator.floordiv),  # only of multiples, since ONNX rounds towards zero
    "Mod": ("%", operator.mod),
    "Max": ("max", max),
    "Min": ("min", min),
    "Equal": ("==", operator.eq),
    "Less": ("<", operator.lt),
    "LessOrEqual": ("<=", operator.le),
    "And": ("and", operator.and_),
    "Or": ("or", operator.or_),
}


def floor_division(a: Formula, b: Formula) -> Formula:
    return ("Div", ("Sub", a, ("Mod", a, b)), b)


def value_of(formula: Formula, lengths: Mapping[str, int]) -> int:
    if not isinstance(formula, tuple):
        return lengths[formula] if isinstance(formula, str) else formula
    operands = [value_of(operand, lengths) for operand in formula[1:]]
    return not operands[0] if formula[0] == "Not" else functools.reduce(OPERATORS[formula[0]][1], operands)


def holds(formula: Formula, lengths: Mapping[str, int]) -> bool:
    try:
        return bool(value_of(formula, lengths))
    except ZeroDivisionError:
        return False


def axes_in(formula: Formula) -> set[str]:
    if isinstance(formula, tuple):
        return set().union(*map(axes_in, formula[1:]))
    return {formula} if isinstance(formula, str) else set()


def text_of(formula: Formula) -> str:
    if not isinstance(formula, tuple):
        return str(formula)
    name, *operands = formula
    if name == "Div":
        operands[0] = operands[0][1]
    if name in ("Not", "Max", "Min"):
        return f"{name.lower()}({', '.join(map(text_of, operands))})"
    texts = [
        f"({text_of(each)})" if isinstance(each, tuple) and each[0] != "Not" else text_of(each) for each in operands
    ]
    return f" {OPERATORS[name][0]} ".join(texts)


def enforce(
    graph: onnx.GraphProto, conditions: list[Formula], axes: Mapping[str, tuple[str, int]], output: str
) -> None:
    """Makes the graph fail unless every condition holds. `axes` gives an input and an axis for each name.

    ONNX has no assertion, so a failed condition becomes an index past the end of a table, in a Gather whose name says
    why. `output` depends on those, which keeps them in the graph through quantizing and saving.
    """
    nodes: list[onnx.NodeProto] = []

    def add(name: str, *inputs: str, label: str = "", **attributes: Any) -> str:
        label = label or f"planish.check_{len(nodes)}"
        nodes.append(helper.make_node(name, inputs, [label], name=label, **attributes))
        return label

    def constant(value: object) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(value)))

    @functools.cache
    def emit(formula: Formula) -> str:
        if isinstance(formula, str):
            return add("Gather", add("Shape", axes[formula][0]), emit(axes[formula][1]))
        if isinstance(formula, int):
            return constant(np.int64(formula))
        name, *operands = formula
        inputs = [emit(operand) for operand in operands]
        return add(name, *inputs) if name == "Not" else functools.reduce(lambda a, b: add(name, a, b), inputs)

    passed = []
    for condition in conditions:
        index = add("Cast", emit(("Not", condition)), to=onnx.TensorProto.INT64)
        why = f"the model was converted only for sizes where {text_of(condition)}; compile it for these"
        passed.append(add("Gather", constant([True]), index, label=why))
    all_passed = functools.reduce(lambda a, b: add("And", a, b), passed)

    unchecked = f"{output}.unchecked"
    rename_values(graph, {output: unchecked})
    next(port for port in graph.output if port.name == unchecked).name = output
    add("Where", all_passed, unchecked, unchecked, label=output)
    graph.node.extend(nodes)
