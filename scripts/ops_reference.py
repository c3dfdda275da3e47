"""Writes the reference page and the type stubs of planish.ops, from the library and the comments of its headers.

The package must be importable. With --check, it fails if either file is out of date, and writes nothing.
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
PAGE = ROOT / "docs/operator-reference.md"
STUBS = ROOT / "python/planish/ops/__init__.pyi"
SECTIONS = {
    "layers": "Layers",
    "shapes": "Shapes",
    "attention": "Positions and attention",
    "choices": "Routing and sampling",
    "collectives": "Collectives",
}
ORIGIN = "Made by scripts/ops_reference.py. Change the headers in include/planish/ops, and run that."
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


def default_of(field: Schema) -> str:
    if field["kind"] == "enum":
        return next(str(name) for name, value in field["type"]["members"] if value == field["default"])
    if field["kind"] == "record":
        is_usual = field["default"] == [inner["default"] for inner in field["type"]["fields"]]
        return f"{field['type']['name']}({'' if is_usual else ', '.join(map(str, field['default']))})"
    return repr(field["default"])


def comment_text(lines: str) -> str:
    return re.sub(r"^ *//+ ?", "", lines, flags=re.MULTILINE).strip().replace("->", "→").replace("*", "×")


def enum_line(schema: Schema) -> str:
    return f"- `{schema['name']}`: " + ", ".join(name for name, _ in schema["members"])


def param_section(param: Schema, header: str) -> list[str]:
    found = re.search(rf"((?:^///.*\n)+)struct {param['name']} {{\n((?s:.*?))\n}};", header, re.MULTILINE)
    assert found
    notes = dict(re.findall(r"(\w+)(?: = [^;]*)?; +///< (.*)", found[2]))

    def signature(record: Schema) -> str:
        return f"`{record['name']}({', '.join(field['name'] + '=' + default_of(field) for field in record['fields'])})`"

    held = held_types(param).values()
    details = [f"- {signature(part)}" if "fields" in part else enum_line(part) for part in held]
    details += [f"- `{name}`: {note}" for name, note in notes.items()]
    title = f"### {param['name'].removesuffix('Param')}"
    return [title, comment_text(found[1]), signature(param), *(["\n".join(details)] if details else [])]


def page(schema: Schema) -> str:
    blocks = [
        f"<!-- {ORIGIN} -->",
        "# Operator reference",
        "Inputs come before the arrow, and outputs after it. One marked `?` is there only in some modes.\n"
        "q8 rounds to even, and saturates to int8. [operators.md](operators.md) says how to run them.",
    ]
    for file, title in SECTIONS.items():
        header = (ROOT / f"include/planish/ops/{file}.h").read_text()
        blocks += [f"## {title}", comment_text("".join(re.findall(r"^// .*\n", header, re.MULTILINE)))]
        for param in schema["params"]:
            blocks += param_section(param, header) if f"struct {param['name']} " in header else []
    blocks += [
        "## Shared enums",
        "Their members are also names of the module.",
        "\n".join(map(enum_line, schema["enums"])),
    ]
    return "\n\n".join(blocks) + "\n"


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

    body = []
    for part in held_types(record).values() if record is owner else ():
        body += record_stub(part, owner) if "fields" in part else enum_stub(part)
    body += [f"{field['name']}: {annotation(field)}" for field in record["fields"]]
    arguments = [f"{field['name']}: {annotation(field)} = ..." for field in record["fields"]]
    if record["name"] == "RelayAttentionParam":
        arguments += ["*", "expected_kv_head_num: int = ..."]
    if record["name"] == "ReshapeAndCacheParam":
        body.append("QuantType = AllReduceParam.QuantType")
    body.append(f"def __init__(self, {', '.join(arguments)}) -> None: ...")
    return [f"class {record['name']}{'(Param)' if record is owner else ''}:", *indented(body)]


def stubs(schema: Schema) -> str:
    lines = [f"# {ORIGIN}", "", "from enum import IntEnum", ""]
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
    schema = json.loads(_native.schema_of_params())
    for path, text in ((PAGE, page(schema)), (STUBS, stubs(schema))):
        if not only_checks:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"error: {path} is out of date. Run scripts/ops_reference.py.")


if __name__ == "__main__":
    main()
