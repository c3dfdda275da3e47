"""Makes the Param classes and their enums from what the library says of them."""

import copy
import enum
import json
import numbers
import operator
from collections.abc import Callable
from typing import Any, ClassVar

from planish import _native

Schema = dict[str, Any]


def _real(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError
    return float(value)


def _integer(value: Any) -> int:
    number = operator.index(value)
    if not -(2**63) <= number < 2**63:
        raise ValueError
    return number


def _flag(value: Any) -> bool:
    return bool(_real(value))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "bool": _flag,
    "int": _integer,
    "float": _real,
    "str": _text,
    "object": lambda value: value,
    "list[int]": lambda values: [_integer(value) for value in values],
    "list[float]": lambda values: [_real(value) for value in values],
}


class _Field:
    def __init__(self, schema: Schema, kind: type | None) -> None:
        self.name: str = schema["name"]
        self.kind: Any = kind
        self.kind_name: str = kind.__name__ if kind else schema["kind"]
        self.default = kind(*schema["default"]) if kind and issubclass(kind, Record) else schema["default"]

    def converted(self, value: Any) -> Any:
        if self.kind is None:
            return _CONVERTERS[self.kind_name](value)
        if isinstance(value, self.kind):
            return copy.copy(value)
        # A member of another enum is an integer too, but would be misread.
        if issubclass(self.kind, Record) or isinstance(value, enum.Enum) or not isinstance(value, numbers.Integral):
            raise TypeError
        return self.kind(value)

    def __get__(self, record: "Record | None", owner: type) -> Any:
        if record is None:
            return self
        value = record._values[self.name]
        return list(value) if isinstance(value, list) else value

    def __set__(self, record: "Record", value: Any) -> None:
        try:
            record._values[self.name] = self.converted(value)
        except (TypeError, ValueError):
            raise TypeError(f"{type(record).__name__}.{self.name} takes {self.kind_name}, and not {value!r}.") from None


class Record:
    """A Param, or a part of one."""

    __slots__ = ("_values",)
    _fields: ClassVar[dict[str, _Field]]
    _other_keywords: ClassVar[dict[str, str]] = {}

    def __init__(self, *ordered: Any, **named: Any) -> None:
        title = type(self).__name__
        if len(ordered) > len(self._fields):
            raise TypeError(f"{title} takes at most {len(self._fields)} arguments: {', '.join(self._fields)}.")
        given = dict(zip(self._fields, ordered, strict=False))
        for keyword, value in named.items():
            name = self._other_keywords.get(keyword, keyword)
            if name in given:
                raise TypeError(f"{title} was given {name} twice.")
            if name not in self._fields:
                raise TypeError(f"{title} has no {name}. It has {', '.join(self._fields)}.")
            given[name] = value
        self._values: dict[str, Any] = {}
        for name, field in self._fields.items():
            setattr(self, name, given.get(name, field.default))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self._values.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.__reduce__() == other.__reduce__()

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {json.dumps(self._plain(float))}"

    def _plain(self, real: Callable[[float], object]) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, Record):
                return value._plain(real)
            if isinstance(value, list):
                return [plain(entry) for entry in value]
            if isinstance(value, float):
                return real(value)
            return value if value is None or isinstance(value, int | str) else repr(value)

        return {name: plain(value) for name, value in self._values.items()}


class Param(Record):
    """What every operator's Param derives from."""

    __slots__ = ()


def native_operation(param: Param) -> _native.Operation:
    # JSON has no infinity, so floats go as text.
    return _native.Operation(
        next(c for c in type(param).__mro__ if Param in c.__bases__).__name__, json.dumps(param._plain(repr))
    )


def _make_enum(schema: Schema, path: str) -> Any:
    return enum.IntEnum(
        schema["name"], [tuple(member) for member in schema["members"]], module="planish.ops", qualname=path
    )


def _make_record(schema: Schema, owner: Any, shared: dict[str, Any]) -> Any:
    """The types that a Param's parts use belong to the Param, which is `owner`."""
    name = schema["name"]
    path = f"{owner.__name__}.{name}" if owner else name
    record: Any = type(
        name,
        (Record if owner else Param,),
        {"__slots__": (), "__module__": "planish.ops", "__qualname__": path, "_fields": {}},
    )
    owner = owner or record
    for field in schema["fields"]:
        described = field["type"]
        kind = None
        if described and described.get("is_shared"):
            kind = shared[described["name"]]
        elif described:
            if not hasattr(owner, described["name"]):
                made = (
                    _make_enum(described, f"{owner.__name__}.{described['name']}")
                    if field["kind"] == "enum"
                    else _make_record(described, owner, shared)
                )
                setattr(owner, described["name"], made)
            kind = getattr(owner, described["name"])
        record._fields[field["name"]] = _Field(field, kind)
        setattr(record, field["name"], record._fields[field["name"]])
    return record


def make_public_names() -> dict[str, Any]:
    schema = json.loads(_native.schema_of_params())
    shared = {described["name"]: _make_enum(described, described["name"]) for described in schema["enums"]}
    names = shared | {described["name"]: _make_record(described, None, shared) for described in schema["params"]}
    for kind in shared.values():
        names |= kind.__members__
    # Where torch_atb has them.
    names["ReshapeAndCacheParam"].QuantType = names["AllReduceParam"].QuantType
    names["RelayAttentionParam"]._other_keywords = {"expected_kv_head_num": "kv_head_num"}
    return names
