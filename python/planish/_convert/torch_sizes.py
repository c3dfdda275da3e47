"""Reads what torch.export assumed of the inputs' lengths. Its export to ONNX forgets that."""

import dataclasses
from typing import Any

import sympy
import torch

from planish._convert.conditions import Formula, floor_division
from planish._convert.signatures import axis_name

OPERATORS = {
    "Add": "Add",
    "Mul": "Mul",
    "Mod": "Mod",
    "PythonMod": "Mod",
    "Max": "Max",
    "Min": "Min",
    "Equality": "Equal",
    "StrictLessThan": "Less",
    "LessThan": "LessOrEqual",
    "And": "And",
    "Or": "Or",
    "Not": "Not",
}


@dataclasses.dataclass
class Sizes:
    shapes: dict[str, list[str | int]]
    conditions: list[Formula]


def _formula(expression: Any, symbols: dict[Any, Formula]) -> Formula:
    """Throws KeyError for what integers in ONNX cannot say."""
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return symbols[expression]
    kind = type(expression).__name__
    operands = [_formula(operand, symbols) for operand in expression.args]
    match kind, *operands:  # what a slice leaves, put as people would
        case ("Equality", ("Min", limit, length), same) | ("Equality", same, ("Min", limit, length)) if same == length:
            return ("LessOrEqual", length, limit)
    if kind in ("FloorDiv", "CleanDiv"):
        return floor_division(*operands)
    if kind in ("Pow", "PowByNatural") and operands[1] in range(2, 9):
        return ("Mul", *operands[:1] * int(expression.args[1]))
    if kind == "Unequality":
        return ("Not", ("Equal", *operands))
    if kind in ("StrictGreaterThan", "GreaterThan"):
        return ("Less" if kind == "StrictGreaterThan" else "LessOrEqual", *reversed(operands))
    return (OPERATORS[kind], *operands)


def _assumptions(program: Any, environment: Any) -> list[Any]:
    found = [guard.expr for guard in environment.guards]
    found += [check.expr for checks in environment.deferred_runtime_asserts.values() for check in checks]
    for size, bounds in program.range_constraints.items():
        found += [sympy.Le(bounds.lower, size, evaluate=False)] if bounds.lower.is_Integer else []
        found += [sympy.Le(size, bounds.upper, evaluate=False)] if bounds.upper.is_Integer else []
    # One that an equation has defined is not in the inputs' shapes any more.
    return [environment.replace(assumption) for assumption in found]


def traced_sizes(program: Any, names: list[str], example_shapes: list[tuple[int, ...]]) -> Sizes:
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    traced = [placeholders[name].meta["val"].shape for name in program.graph_signature.user_inputs]
    shapes: dict[str, list[str | int]] = {name: list(shape) for name, shape in zip(names, example_shapes, strict=True)}
    axes = {
        (name, axis): size.node
        for name, shape in zip(names, traced, strict=True)
        for axis, size in enumerate(shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }
    for name, shape in zip(names, traced, strict=True):
        for axis, size in enumerate(shape):
            if (name, axis) not in axes:
                shapes[name][axis] = int(size)
    if not axes:
        return Sizes(shapes, [])

    # An axis that is a formula of others gets a name of its own, and an equation.
    symbols: dict[Any, Formula] = {}
    labels: dict[Any, str] = {}
    for (name, axis), node in axes.items():
        labels.setdefault(node.expr, "batch" if (name, axis) == (names[0], 0) else axis_name(name, axis))
    stand_ins = {size: size if size.is_Symbol else sympy.Dummy() for size in labels}
    symbols |= {stand_ins[size]: label for size, label in labels.items()}
    equations = [sympy.Eq(stand_ins[size], size, evaluate=False) for size in labels if not size.is_Symbol]
    known = symbols.keys() | {symbol for size in labels for symbol in size.free_symbols}

    conditions, frozen = [], set()
    for assumption in equations + _assumptions(program, next(iter(axes.values())).shape_env):
        # Others are about values, which the model promises and planish need not check.
        if assumption.free_symbols and assumption.free_symbols <= known:
            try:
                conditions.append(_formula(assumption, symbols))
            except KeyError:
                frozen |= assumption.free_symbols
    lengths = {labels[node.expr]: shapes[name][axis] for (name, axis), node in axes.items()}
    closed = {label: lengths[label] for size, label in labels.items() if size.free_symbols & frozen}
    for (name, axis), node in axes.items():
        shapes[name][axis] = closed.get(labels[node.expr], labels[node.expr])
    return Sizes(shapes, [_substituted(condition, closed) for condition in conditions])


def _substituted(formula: Formula, values: dict[str, Any]) -> Formula:
    if isinstance(formula, tuple):
        return (formula[0], *(_substituted(operand, values) for operand in formula[1:]))
    return values.get(formula, formula) if isinstance(formula, str) else formula
