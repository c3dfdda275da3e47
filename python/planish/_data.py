"""Turns an iterable of samples into what the extension takes: a file of text, or a source of batches."""

import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from planish._arguments import PathName, as_array, path_bytes
from planish._errors import UsageError

Data: TypeAlias = PathName | Iterable[Any]

MAX_TEXT_BYTES = 256_000_000  # what planish reads of a data file


def _is_text(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value)
    return isinstance(value, str) or (is_list and all(isinstance(part, str) for part in value))


def _texts(item: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One text or a batch of them, with any labels and second texts."""
    given = {"text": item["text"], "text_pair": item.get("text_pair"), "label": item.get("label", item.get("labels"))}
    columns = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in given.items() if x is not None}
    if isinstance(item["text"], str):
        return [columns]
    try:
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    except (TypeError, ValueError):
        raise UsageError(f"a batch has {len(item['text'])} texts. Give as many of each of {list(columns)}.") from None


def _documents(item: Any) -> list[dict[str, Any]] | None:
    """The lines of JSON Lines that an item stands for, or None if it is not text."""
    if isinstance(item, str):
        return [{"text": item}]
    if isinstance(item, Mapping):
        if isinstance(item.get("messages"), list):
            return [{"messages": item["messages"]}]
        return _texts(item) if _is_text(item.get("text")) and "input_ids" not in item else None
    if not isinstance(item, list | tuple) or not item:
        return None
    if _is_text(item):
        return _texts({"text": item})
    if len(item) == 2 and _is_text(item[0]) and not _is_text(item[1]):
        return _texts({"text": item[0], "label": item[1]})
    if all(isinstance(part, Mapping) and "role" in part for part in item):
        return [{"messages": item}]
    return None


def _write_text(keyword: str, items: Iterator[Any], path: Path) -> None:
    with path.open("wb") as file:
        for item in items:
            documents = _documents(item)
            if documents is None:
                raise UsageError(f"{keyword} starts with text, but also holds a {type(item).__name__}. Give one kind.")
            for document in documents:
                file.write(json.dumps(document, ensure_ascii=False).encode(errors="replace") + b"\n")
            if file.tell() > MAX_TEXT_BYTES:
                raise UsageError(f"{keyword} holds more than 256 MB of text. Give a part of it.")


def _batch(keyword: str, item: Any, input_names: Callable[[], list[str]]) -> dict[str, Any]:
    if isinstance(item, Mapping):
        arrays = {str(name): as_array(name, value) for name, value in item.items() if not _is_text(value)}
        return {"labels" if name == "label" else name: array for name, array in arrays.items()}
    parts = item if isinstance(item, list | tuple) else [item]
    if len(parts) == 2 and isinstance(parts[0], Mapping):
        return _batch(keyword, {**parts[0], "labels": parts[1]}, input_names)
    names = input_names()
    if len(parts) - len(names) not in (0, 1):
        raise UsageError(
            f"a batch of {keyword} has {len(parts)} parts, and the model takes {names}. Give an array for each, "
            "and then any labels."
        )
    return _batch(keyword, dict(zip([*names, "labels"], parts, strict=False)), input_names)


def _is_one_batch(data: Any) -> bool:
    """Going through an array would take its samples for batches, a mapping its keys for text, and (x, y) y for x."""
    parts = data if isinstance(data, tuple) and data else [data]
    return isinstance(data, Mapping) or all(hasattr(part, "__dlpack__") for part in parts)


def data_options(
    keyword: str, data: Data | None, input_names: Callable[[], list[str]], scratch: Path
) -> dict[str, object]:
    """The extension's options KEYWORD and KEYWORD_batches. Batches are read once, and only as they are needed."""
    path, next_batch = None, None
    if isinstance(data, str | bytes | os.PathLike):
        path = path_bytes(data, keyword)
    elif data is not None:
        try:
            items = iter([data] if _is_one_batch(data) else data)
        except TypeError:
            raise UsageError(f"{keyword} must be a path or an iterable, not a {type(data).__name__}.") from None
        first = next(items, None)
        if first is None:
            raise UsageError(f"{keyword} is empty. If it is an iterator, it may have been used up.")
        items = itertools.chain([first], items)
        if _documents(first) is not None:
            _write_text(keyword, items, scratch / f"{keyword}.jsonl")
            path = os.fsencode(scratch / f"{keyword}.jsonl")
        else:
            next_batch = itertools.chain((_batch(keyword, item, input_names) for item in items), itertools.repeat(None))
    return {keyword: path, f"{keyword}_batches": next_batch.__next__ if next_batch else None}
