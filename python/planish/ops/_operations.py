import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Self, TypeVar

from planish import _native
from planish._errors import Error
from planish.ops._params import Param, native_operation
from planish.ops._tensors import framework_of

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
Reshape = Callable[[list[int]], Sequence[int]]


class OperationError(Error, RuntimeError):
    """A Param, a graph or an input is wrong, or the ranks failed to meet."""

    __module__ = "planish.ops"


def _raising(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*ordered: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        try:
            return function(*ordered, **named)
        except Error as error:
            raise OperationError(*error.args) from None

    return call


class Operation:
    """An operator with a copy of its Param, or a built graph."""

    @_raising
    def __init__(self, param: "Param | _native.Operation") -> None:
        if not isinstance(param, Param | _native.Operation):
            raise TypeError(f"an Operation is made from a Param, such as LinearParam(), and not from {param!r}.")
        self._native = native_operation(param) if isinstance(param, Param) else param
        self._kept: list[object] = []

    @property
    def name(self) -> str:
        return self._native.name()

    @property
    def input_num(self) -> int:
        return self._native.input_num()

    @property
    def output_num(self) -> int:
        return self._native.output_num()

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        """Takes tensors of PyTorch, NumPy or any library with DLPack, and gives those of the first one's library."""
        if not isinstance(tensors, list | tuple):
            raise TypeError(f"{self.name}: forward takes a list of tensors.")
        framework = framework_of(tensors)
        try:
            results = self._native.forward(framework.exported(tensors), tensors, framework, framework.takes_capsules)
        except Error as error:
            raise OperationError(*error.args) from None
        except BufferError as error:
            raise OperationError(f"{self.name}: DLPack cannot share an input: {error}") from None
        return [tensors[result] if type(result) is int else framework.imported(result) for result in results]

    def __repr__(self) -> str:
        return f"op name: {self.name}, input_num: {self.input_num}, output_num: {self.output_num}"


def _operation_of(given: Param | Operation) -> Operation:
    return given if isinstance(given, Operation) else Operation(given)


def _borrowed(function: Reshape, kept: list[object]) -> Reshape:
    """The garbage collector cannot see into the library, so a function that refers to the graph is held here."""
    if not callable(function):
        raise TypeError(f"reshape takes a function from one shape to another, and not {function!r}.")
    kept.append(holder := functools.partial(function))
    proxy: Reshape = weakref.proxy(holder)
    return proxy


def _built(native: _native.Operation, kept: list[object]) -> Operation:
    operation = Operation(native)
    operation._kept = [part.operation if isinstance(part, Node) else part for part in kept]
    return operation


class Node:
    """A step of a Builder."""

    def __init__(self, native: _native.Node, operation: Operation) -> None:
        self._native = native
        self._operation = operation

    @property
    def inTensorIds(self) -> list[str]:
        return self._native.inputs()

    @property
    def outTensorIds(self) -> list[str]:
        return self._native.outputs()

    @property
    def operation(self) -> Operation:
        return self._operation

    def get_output(self, index: int) -> str:
        names = self.outTensorIds
        if not 0 <= index < len(names):
            raise IndexError(f"{self._operation.name} has {len(names)} outputs, and so no output {index}.")
        return names[index]

    def set_op(self, op: Param | Operation) -> None:
        self._operation = _operation_of(op)
        self._native.set_op(self._operation._native)

    def get_stream_id(self) -> int:
        return self._native.get_stream_id()

    @_raising
    def set_stream_id(self, id: int) -> None:
        self._native.set_stream_id(id)


class Builder:
    """Builds a graph whose nodes name their own outputs."""

    @_raising
    def __init__(self, name: str = "") -> None:
        self._native = _native.Builder(name)
        self._kept: list[object] = []

    def add_input(self, name: str) -> str:
        return self._native.add_input(name)

    def add_node(self, inputs: Sequence[str], op: Param | Operation) -> Node:
        operation = _operation_of(op)
        self._kept.append(node := Node(self._native.add_node(inputs, operation._native), operation))
        return node

    def reshape(self, src: str, fn: Reshape, new_name: str) -> Self:
        """A view. `fn` gets the shape of `src` in each `forward`."""
        self._native.reshape(src, _borrowed(fn, self._kept), new_name)
        return self

    @_raising
    def mark_output(self, name: str) -> None:
        self._native.mark_output(name)

    @_raising
    def set_execute_streams(self, streams: Sequence[int]) -> None:
        """Stream id i becomes the `cudaStream_t` at i, such as a `torch.cuda.Stream().cuda_stream`."""
        self._native.set_execute_streams(streams)

    @_raising
    def build(self) -> Operation:
        return _built(self._native.build(), self._kept)


class GraphBuilder:
    """Builds a graph in which the caller names all tensors. An output that has a name already is written in place."""

    @_raising
    def __init__(self, name: str = "") -> None:
        self._native = _native.GraphBuilder(name)
        self._kept: list[object] = []

    def set_input_output(self, in_names: Sequence[str], out_names: Sequence[str]) -> Self:
        self._native.set_input_output(in_names, out_names)
        return self

    @_raising
    def add_operation(self, op: Param | Operation, in_names: Sequence[str], out_names: Sequence[str]) -> Self:
        self._kept.append(operation := _operation_of(op))
        self._native.add_operation(operation._native, in_names, out_names)
        return self

    def reshape(self, src: str, fn: Reshape, new_name: str) -> Self:
        self._native.reshape(src, _borrowed(fn, self._kept), new_name)
        return self

    @_raising
    def build(self) -> Operation:
        return _built(self._native.build(), self._kept)


class Prof:
    _by_thread = threading.local()

    @classmethod
    def get_prof_stats(cls) -> "Prof":
        prof: Prof = vars(cls._by_thread).setdefault("prof", cls())
        return prof

    def get_run_time_stats(self, op_name: str) -> list[float]:
        """The microseconds that this thread's last 1,000 calls under that name took, oldest first."""
        return _native.run_time_stats(op_name)


def set_buffer_size(bytes: int) -> None:
    """What a thread's workspace starts with, if it has none yet. It grows as needed."""
    _native.set_buffer_size(bytes)


@_raising
def set_num_threads(threads: int) -> None:
    """The CPU's threads that all operations share; 0 for one on each core."""
    _native.set_num_threads(threads)


@_raising
def compress_sparse(w: Any) -> tuple[Any, Any]:
    """LinearSparse's `w` and `idx` for an int8 matrix [n, k] with at most two non-zeros in each four columns."""
    framework = framework_of([w])
    values, places = _native.compress_sparse(framework.exported([w])[0], framework.takes_capsules)
    return framework.imported(values), framework.imported(places)
