"""What a release offered stays on offer. Each list in tests/api/promised has lines of `owner: promise promise ...`."""

import dataclasses
import enum
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
from collections import defaultdict
from pathlib import Path

import pytest
from conftest import ROOT
from serve_support import serving
from stand_ins import among_stand_ins  # noqa: F401

RECORD = "PLANISH_RECORD_PROMISES"


def differences(some, others):
    lacking = {owner: promises - others.get(owner, set()) for owner, promises in some.items()}
    return as_text({owner: promises for owner, promises in lacking.items() if promises or owner not in others})


def by_place(promise):
    return re.sub(r"^\d+", lambda place: place[0].zfill(3), promise)


def as_text(promises):
    return "".join(" ".join([f"{owner}:", *sorted(promises[owner], key=by_place)]) + "\n" for owner in sorted(promises))


def check_promises(name, offered):
    path = ROOT / f"tests/api/promised/{name}.txt"
    lines = (re.fullmatch(r"(.*?):( .*|)", line) for line in path.read_text().splitlines())
    promised = {line[1]: set(line[2].split()) for line in lines}
    if gone := differences(promised, offered):
        pytest.fail(f"Programs rely on these, so they must stay, beside any new form:\n{gone}", pytrace=False)
    if os.environ.get(RECORD):
        path.write_text(as_text(offered))
    elif new := differences(offered, promised):
        how = f"If they are to stay for good, run `{RECORD}=1 scripts/test -k test_promises`, and commit {path.name}"
        pytest.fail(f"These are new, and can never be taken back. {how}:\n{new}", pytrace=False)


def command_flags(planish):
    def flags(text):
        columns = re.findall(r"^ {2,10}(-[\w-]+(?:, *-[\w-]+)*)", text, re.MULTILINE)
        return {flag.strip() for column in columns for flag in column.split(",")}

    overview = planish("--help").stdout
    names = re.findall(r"^  (\w\S*)", re.split(r"(?i)\nsubcommands:\n", overview)[1].split("\n\n")[0], re.MULTILINE)
    return {"planish": flags(overview)} | {f"planish {name}": flags(planish(name, "--help").stdout) for name in names}


def test_commands_and_flags(planish):
    check_promises("commands", command_flags(planish))


def parameters_of(function):
    """`2:name` may be given third, and `name=` may be left out."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield "*" if parameter.kind == parameter.VAR_POSITIONAL else "**"
        elif parameter.name != "self" and not parameter.name.startswith("_"):
            if parameter.kind != parameter.KEYWORD_ONLY:
                yield f"{place}:{parameter.name}"
            yield parameter.name + "=" * (parameter.default is not parameter.empty)


def members_of(kind):
    """Without what it inherits from other libraries, and with the attributes that its source assigns."""
    members = {}
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("planish")]):
        members |= {name: getattr(kind, name) for name in vars(base) if hasattr(kind, name)}
        for method in filter(inspect.isfunction, vars(base).values()):
            if not dataclasses.is_dataclass(base):
                members |= dict.fromkeys(
                    set(re.findall(r"\bself\.(\w+)(?::.*?)? = ", inspect.getsource(method))) - set(members)
                )
    if dataclasses.is_dataclass(kind):
        members = dict.fromkeys(field.name for field in dataclasses.fields(kind)) | members
    return {name: member for name, member in members.items() if not name.startswith("_") or name == "__call__"}


def python_promises(path, value):
    if inspect.ismodule(value):
        members = {name: getattr(value, name) for name in value.__all__}
        yield path, set(members)
    elif inspect.isclass(value) and issubclass(value, enum.Enum):
        members = {}
        yield path, {f"{name}={one.value}" if isinstance(one, int) else name for name, one in value.__members__.items()}
    elif inspect.isclass(value):
        members = members_of(value)
        bases = {f"is:{base.__name__}" for base in value.__mro__[1:]} if issubclass(value, Exception) else set()
        yield path, set(members) | bases
        if hasattr(value, "_fields"):  # a Param of planish.ops
            yield f"{path}()", {f"{place}:{name}" for place, name in enumerate(value._fields)}
        elif inspect.isfunction(value.__init__) and not dataclasses.is_dataclass(value):
            parameters = set(parameters_of(value.__init__))
            if "native" not in parameters:  # only planish makes the others
                yield f"{path}()", parameters
    else:
        members = {}
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield f"{path}()", set(parameters_of(value))
    for name, member in members.items():
        yield from python_promises(f"{path}.{name}", member)


def test_python_names():
    modules = "planish", "planish.onnx", "planish.ops", "planish.torch"
    check_promises(
        "python", dict(pair for name in modules for pair in python_promises(name, importlib.import_module(name)))
    )


def cpp_promises(compound):
    """Fields and enumerators have their places, on which initializers and stored numbers rely."""

    def text(node, tag):
        return "".join(word for found in node.findall(tag) for word in "".join(found.itertext()).split())

    owner = text(compound, "compoundname")
    yield owner, {f"is:{base.text}" for base in compound.findall("basecompoundref")}
    members = compound.findall("sectiondef/memberdef[@prot='public']")
    fields = [member for member in members if member.get("kind") == "variable" and member.get("static") == "no"]
    for member in members:
        name = text(member, "name")
        if member in fields:
            yield owner, {f"{fields.index(member)}:{name}:{text(member, 'type')}"}
        elif member.get("kind") == "enum":
            values = enumerate(member.findall("enumvalue"))
            yield f"{owner}::{name}", {f"{at}:{text(one, 'name')}{text(one, 'initializer')}" for at, one in values}
        elif member.get("kind") == "function":
            # A call with each number of arguments, so that a new optional one only adds.
            given = member.findall("param")
            least = sum(parameter.find("defval") is None for parameter in given)
            types = [text(parameter, "type") for parameter in given]
            result = "const" * (member.get("const") == "yes") + "->" + text(member, "type")
            calls = {f"({','.join(types[:count])}){result}" for count in range(least, len(given) + 1)}
            yield f"{owner}::{name}", {call.removesuffix("->") for call in calls}
        elif member.get("kind") != "friend":
            yield owner, {name}


@pytest.mark.skipif(not shutil.which("doxygen"), reason="install doxygen")
def test_cpp_names(tmp_path):
    subprocess.run(
        ["doxygen", "scripts/manual/Doxyfile"], cwd=ROOT, env=os.environ | {"DOXYGEN_OUTPUT": str(tmp_path)}, check=True
    )
    offered = defaultdict(set)
    offered["headers"] = {str(path.relative_to(ROOT / "include")) for path in ROOT.glob("include/planish/**/*.h")}
    for path in tmp_path.glob("xml/*planish*.xml"):
        compound = ElementTree.parse(path).find("compounddef")
        if compound.get("kind") in ("namespace", "class", "struct") and compound.get("prot", "public") == "public":
            for owner, promises in cpp_promises(compound):
                offered[owner] |= promises
    check_promises("cpp", offered)


def add_fields(offered, path, value):
    """The keys of `types` are the model's, and so are those of `outputs`."""
    for entry in value if isinstance(value, list) else ():
        add_fields(offered, path + "[]", entry)
    if isinstance(value, dict) and not path.endswith(".types"):
        for key, entry in value.items():
            name = "*" if path.endswith(".outputs") else key
            offered[path].add(name)
            add_fields(offered, f"{path}.{name}", entry)


# Together they show each field. A figure that does not apply is mostly null, and so is there too.
CALLS = """
quantize base --method rtn -o quantized.planish
quantize base --method rtn --bits 7,8 -o {bits}.planish
quantize base --dry-run
quantize net.onnx --calib samples.npz --method auto --max-kl 1
quantize net.onnx --calib samples.npz --method amp --max-kl 1
analyze net.onnx --calib samples.npz
compress net.onnx --calib samples.npz --macs 0.7
run base -p Hi -n 2
run base -p Hi -n 2 --backend pim --offload all --profile
run net.onnx --input x=x.npy -o out.npz --profile trace.json
run dslim/bert-base-NER -p a
run microsoft/resnet-50 --image cat.jpg
run sentence-transformers/all-MiniLM-L6-v2 -p a --text-pair b
run openai/whisper-tiny --audio talk.wav
tokenize base -p Hi
eval converted.gguf --reference base --limit 1 -o scores.json
export base -o exported.planish
bench model.planish --iters 1 --baseline last-week.json
bench net.onnx missing.planish --iters 1 --backends ort
report scores.json
inspect quantized.planish
inspect net.onnx --ir graph
"""


@pytest.mark.usefixtures("among_stand_ins")
def test_json_fields(planish):
    offered = defaultdict(set)
    for call in map(str.split, CALLS.strip().splitlines()):
        add_fields(offered, call[0], planish.json(*call))
    add_fields(offered, "run --profile FILE", json.loads(Path("trace.json").read_text()))
    with serving(planish, "base") as server:
        add_fields(offered, "serve", server.facts)
    silent = {"planish", "planish chat", "planish completion"}
    assert set(command_flags(planish)) - silent <= {f"planish {name}" for name in offered}, "add the command to CALLS"
    check_promises("json", offered)


@pytest.mark.usefixtures("among_stand_ins")
def test_routes(planish):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "logprobs": True, "top_logprobs": 1}
    short = {"max_tokens": 2, "ignore_eos": True}
    requests = {
        "base": {
            "/health": None,
            "/v1/models": None,
            "/v1/models/base": None,
            "/v1/completions": {"prompt": "Hi", "logprobs": 0} | short,
            "/v1/chat/completions": chat | short,
        },
        "sentence-transformers/all-MiniLM-L6-v2": {"/v1/embeddings": {"input": "a"}},
    }
    sources = "".join(path.read_text() for path in ROOT.glob("src/serve/**/*.cpp"))
    offered = defaultdict(set, routes=set(re.findall(r'"(/[a-z][\w/]*)"', sources)))
    for model, bodies in requests.items():
        with serving(planish, model) as server:
            for path, body in bodies.items():
                response = server.send(path, body)
                assert response.status == 200, response.text
                add_fields(offered, f"{'POST' if body else 'GET'} {path}", json.loads(response.text))
            offered["GET /metrics"] |= set(re.findall(r"^# TYPE (\S+)", server.send("/metrics").text, re.MULTILINE))
            offered["error"] = set(server.refusal("/v1/nothing", None, status=404))
    # Its keys are tokens.
    offered.pop("POST /v1/completions.choices[].logprobs.top_logprobs[]", None)
    check_promises("routes", offered)
