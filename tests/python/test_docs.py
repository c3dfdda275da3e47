"""Runs the sh, python and cpp blocks of README.md and docs/*.md, each page in order, on the files of stand_ins.py.

A block is left out by `<!-- not run: REASON -->` on the line above it, and a command by NOT_RUN. planish's flags are
checked there too. Examples find only the programs of `shell_path`, so none can install anything.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from markdown_it import MarkdownIt
from stand_ins import SAMPLES, among_stand_ins, network  # noqa: F401
from test_promises import command_flags

import planish as package

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
LANGUAGES = {"sh", "python", "cpp"}
NOT_RUN = {
    r"^(sudo |pip |apt(-get)? |conda |git clone )": "it installs",
    r"^scripts/(?!planish )": "it builds or tests planish",
    r"^python bench/": "it is a long benchmark",
    r"^mpirun .*--host ": "it needs other machines",
}

# A server stays up for the rest of its page, a chat gets one message, and `bench` does not time each case for seconds.
COMMAND = """#!/bin/bash
case $1 in
serve)
  [[ " $* " == *" --port "* ]] || set -- "$@" --port "$EXAMPLE_PORT"
  read -r _ < <(exec "$EXAMPLE_COMMAND" "$@" --json) ;;
chat) "$EXAMPLE_COMMAND" "$@" <<<Hello ;;
bench) [[ " $* " == *" --iters "* ]] || set -- "$@" --iters 1 ;&
*) exec "$EXAMPLE_COMMAND" "$@" ;;
esac
"""


@dataclass
class Block:
    line: int
    language: str
    code: str
    is_run: bool


def tokens_of(page):
    return MarkdownIt().parse((ROOT / page).read_text())


def blocks_of(page):
    tokens = tokens_of(page)
    return [
        Block(token.map[0] + 1, token.info, token.content, not re.match(r"<!-- not run: \w", above.content))
        for above, token in zip(tokens, tokens[1:], strict=False)
        if token.type == "fence"
    ]


def commands_of(code):
    return code.replace("\\\n", " ").splitlines()


def names_that_examples_assume():
    """The reader's own module and data."""
    batches = list(torch.from_numpy(SAMPLES).split(4))
    return {
        "planish": package,
        **dict.fromkeys(["module", "torch_module"], network()),
        **dict.fromkeys(["example_inputs", "x"], batches[0]),
        **dict.fromkeys(["data_loader", "train_loader"], batches[:2]),
        "test_loader": batches[2:],
        "batches": [{"x": batch.numpy()} for batch in batches],
    }


def shell_path(folder):
    folder.mkdir()
    for path in folder / "planish", Path("scripts/planish"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(COMMAND)
        path.chmod(0o755)
    (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (folder / "python").chmod(0o755)
    for name in "cat", "ls", "mkdir", "mpirun":
        if program := shutil.which(name):
            (folder / name).symlink_to(program)
    return str(folder)


class Reader:
    """Does what one page says."""

    def __init__(self, binary, scratch):
        self.library = Path(binary).parent
        self.log = scratch / "log"
        self.shells = []
        self.names = names_that_examples_assume()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = str(probe.getsockname()[1])
        self.environment = os.environ | {
            "PATH": shell_path(scratch / "bin"),
            "EXAMPLE_COMMAND": binary,
            "EXAMPLE_PORT": self.port,
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "OMPI_MCA_plm": "isolated",
        }

    def follow(self, block, place):
        # Something else may have the examples' port.
        getattr(self, block.language)(re.sub(r"\b8080\b", self.port, block.code), place)

    def sh(self, code, place):
        lines = [line for line in commands_of(code) if not any(re.search(left_out, line) for left_out in NOT_RUN)]
        if "mpirun" in code and not shutil.which("mpirun"):
            pytest.skip("install Open MPI")
        with self.log.open("w") as log:
            command = ["/bin/bash", "-evo", "pipefail", "-c", "\n".join(lines)]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.shells.append(subprocess.Popen(command, env=self.environment, start_new_session=True, **streams))
        assert self.shells[-1].wait(1800) == 0, f"{place}\n{self.log.read_text(errors='replace')}"

    def python(self, code, place):
        Path("program.py").write_text(code)  # for a later `python program.py`
        exec(compile(code, place, "exec"), self.names)

    def cpp(self, code, place):
        if "int main(" not in code:
            code = f"#include <planish/planish.h>\n#include <iostream>\nint main() {{\n{code}}}\n"
        Path("example.cpp").write_text(code)
        linking = [f"-L{self.library}", f"-Wl,-rpath,{self.library}", "-lplanish"]
        built = subprocess.run(["c++", "-std=c++20", f"-I{ROOT}/include", "example.cpp", "-o", "example", *linking])
        assert built.returncode == 0, place
        self.sh("./example", place)

    def close(self):
        for shell in self.shells:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def runnable_blocks(page):
    return [block for block in blocks_of(page) if block.is_run and block.language in LANGUAGES]


@pytest.mark.usefixtures("among_stand_ins")
@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)))
def test_examples_run(planish, page, tmp_path):
    with contextlib.closing(Reader(planish.binary, tmp_path)) as reader:
        for block in runnable_blocks(page):
            reader.follow(block, f"{page}:{block.line}")


def test_no_example_escapes_by_its_language():
    for page in PAGES:
        for block in blocks_of(page):
            is_example = re.search(r"^(\$ )?(scripts/)?planish [a-z]|^import |^#include", block.code, re.MULTILINE)
            assert block.language in LANGUAGES or not is_example, f"{page}:{block.line} must be sh, python or cpp"


def test_commands_that_are_only_shown_have_real_flags(planish):
    flags = command_flags(planish)
    names = "|".join(name.removeprefix("planish ") for name in flags if name != "planish")
    checked = 0
    for page in PAGES:
        spans = [span for token in tokens_of(page) for span in token.children or () if span.type == "code_inline"]
        shown = [re.sub(rf"^(?=({names}) )", "planish ", span.content) for span in spans]
        shown += [line for block in blocks_of(page) if block.language == "sh" for line in commands_of(block.code)]
        for text in shown:
            if found := re.search(r"(?:^|^mpirun .* |(?:scripts|build|bin)/)(planish [a-z]+)\b([^#|&;>]*)", text):
                assert found[1] in flags, f"{page}: {text}"
                assert set(re.findall(r" (--?[a-z][\w-]*)", found[2])) <= flags[found[1]], f"{page}: {text}"
                checked += 1
    assert checked > 50
