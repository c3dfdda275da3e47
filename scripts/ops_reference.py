"""Writes the documented type stubs of planish.ops, from the library and the comments of its headers.

Editors and scripts/docs read them. The package must be importable. With --check, it fails if they are out of date.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from planish import _native

ROOT = Path(__file__).resolve().parents[1]
STUBS = ROOT / "python/planish/ops/__init__.pyi"
ORIGIN = "Made by scripts/ops_reference.py. Change the headers in include/planish/ops, and run that."
INTRODUCTION = """Fused operators for transformers, and graphs of them. docs/operators.md says how to run them.

Each Param describes an operator. Inputs come before the arrow, and outputs after it. One marked `?` is there only in
some modes. q8 rounds to even, and saturates to int8."""
WRITTEN_BY_HAND = (
    "Builder GraphBuilder Node Operation OperationError Prof compress_sparse set_buffer_size set_num_threads"
)
Schema = dict[str, Any]


def held_types(record: Schema) -> dict[str, Schema]:
    """The enums and parts that a Param defines, each before what uses it."""
    found: dict[str, Schema] = {}
    for field in record["fields"]:
        if field["kind"] == "record":
            found |= held_types(field["type"])
        if field["type"] and not field["type"].get("is_shared"):
            found[field["type"]["name"]] = field["type"]
    return found


def named_default(field: Schema) -> str:
    """A stub's signature can show only literals."""
    kind, value = field["type"], field["default"]
    if field["kind"] == "enum":
        return next(f"by default {name}" for name, number in kind["members"] if number == value)
    if kind and value != [inner["default"] for inner in kind["fields"]]:
        return f"by default {kind['name']}({', '.join(map(str, value))})"
    return ""


def docstring(text: str) -> list[str]:
    text = text.strip().replace("->", "→").replace("*", "×")
    return (f'"""{text}\n"""' if "\n" in text else f'"""{text}"""').splitlines()


def comments_of(name: str) -> tuple[str, dict[str, str]]:
    """The comment above a Param, and those beside its fields."""
    headers = "".join(path.read_text() for path in (ROOT / "include/planish/ops").glob("*.h"))
    found = re.search(rf"((?:^///.*\n)+)struct {name} {{\n((?s:.*?))\n}};", headers, re.MULTILINE)
    assert found, f"{name} has no comment"
    above = re.sub(r"^/// ?", "", found[1], flags=re.MULTILINE)
    # clang-format may wrap an item of a list without the indentation that Sphinx needs.
    above = re.sub(r"(?m)^- .*(\n[^-\n].*)+", lambda item: re.sub(r"\n *", "\n  ", item[0]), above)
    return above, dict(re.findall(r"(\w+)(?: = [^;]*)?; +///< (.*)", found[2]))


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def enum_stub(schema: Schema) -> list[str]:
    return [f"class {schema['name']}(IntEnum):", *indented([f"{name} = {value}" for name, value in schema["members"]])]


def record_stub(record: Schema, owner: Schema) -> list[str]:
    def annotation(field: Schema) -> str:
        kind = field["type"]
        if not kind:
            return str(field["kind"])
        return str(kind["name"]) if kind.get("is_shared") else f"{owner['name']}.{kind['name']}"

    above, notes = comments_of(owner["name"])
    body = docstring(above) if record is owner else []
    for part in held_types(record).values() if record is owner else ():
        body += record_stub(part, owner) if "fields" in part else enum_stub(part)
    for field in record["fields"]:
        body.append(f"{field['name']}: {annotation(field)}")
        remarks = [notes.get(field["name"], ""), named_default(field)]
        body += docstring("; ".join(filter(None, remarks))) if any(remarks) else []
    arguments = [
        f"{field['name']}: {annotation(field)} = {'...' if field['type'] else repr(field['default'])}"
        for field in record["fields"]
    ]
    if record["name"] == "RelayAttentionParam":
        arguments += ["*", "expected_kv_head_num: int = ..."]
    if record["name"] == "ReshapeAndCacheParam":
        body.append("QuantType = AllReduceParam.QuantType")
    body.append(f"def __init__(self, {', '.join(arguments)}) -> None: ...")
    return [f"class {record['name']}{'(Param)' if record is owner else ''}:", *indented(body)]


def stubs(schema: Schema) -> str:
    lines = [f"# {ORIGIN}", "# ruff: noqa: E501", *docstring(INTRODUCTION), "", "from enum import IntEnum", ""]
    lines += [f"from planish.ops._operations import {name} as {name}" for name in WRITTEN_BY_HAND.split()]
    lines += ["from planish.ops._params import Param as Param", ""]
    for shared in schema["enums"]:
        lines += enum_stub(shared) + [f"{name} = {shared['name']}.{name}" for name, _ in shared["members"]]
    for param in sorted(schema["params"], key=lambda param: param["name"]):
        lines += record_stub(param, param)
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(STUBS)]
    return subprocess.run(
        formatter, input="\n".join(lines), capture_output=True, text=True, check=True, cwd=ROOT
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check
    text = stubs(json.loads(_native.schema_of_params()))
    if not only_checks:
        STUBS.write_text(text)
    elif STUBS.read_text() != text:
        sys.exit(f"error: {STUBS} is out of date. Run scripts/ops_reference.py.")


if __name__ == "__main__":
    main()
