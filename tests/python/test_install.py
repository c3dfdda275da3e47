"""What `cmake --install` gives, used from outside the checkout. scripts/install-check tries the packages."""

import contextlib
import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(planish, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", Path(planish.binary).parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_command_finds_its_own_library(planish, prefix):
    assert run(prefix / "bin/planish", "--version") == planish("--version").stdout
    assert re.search(rf"libplanish\.so\S* => {prefix}/", run("ldd", prefix / "bin/planish"))


def test_another_project_links_against_it(planish, prefix, tiny_file, tmp_path):
    source = shutil.copytree(ROOT / "examples/cmake", tmp_path / "source")
    run("cmake", "-G", "Ninja", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert str(ROOT) + "/" not in (tmp_path / "build.ninja").read_text()
    text = subprocess.check_output([tmp_path / "continue_text", tiny_file, "Hi"]).decode()
    assert text == planish.greedy(tiny_file, "Hi", 16)["text"] + "\n"


def test_the_version_says_what_was_found(planish):
    env = {"PLANISH_ISA": "portable", "CUDA_VISIBLE_DEVICES": ""}
    found = planish("--version", env=env).stdout
    assert re.search(r"^Instruction sets .*portable \(in use\)$", found, re.M)
    assert re.search(r"^Back ends +cpu, pim \(simulated\), ort \(ONNX Runtime 1\.", found, re.M)
    without = planish("--version", env=env | {"PLANISH_ONNXRUNTIME": "absent.so"})
    assert re.search(r"^Not found +cuda, ort, ort-cuda, trt", without.stdout, re.M)
    assert without.stderr == ""


def test_the_version_names_the_gpu(planish, emulated_gpu):
    assert re.search(r"^Back ends .*, cuda \(.+\)", planish("--version", env=emulated_gpu).stdout, re.M)


def typed_into(command, keys, **options):
    """What the terminal shows until the program ends."""
    terminal, device = os.openpty()
    with subprocess.Popen(["setsid", "--ctty", *command], stdin=device, stdout=device, stderr=device, **options):
        os.close(device)
        os.write(terminal, keys.encode())
        screen = b""
        with contextlib.suppress(OSError):
            while select.select([terminal], [], [], 60)[0]:
                screen += os.read(terminal, 4096)
        os.close(terminal)
    return screen.decode()


SHELLS = {
    "bash": ("bash --norc", "source {}/share/bash-completion/completions/planish"),
    "zsh": ("zsh -f", "bindkey -e; fpath+={}/share/zsh/vendor-completions; autoload compinit; compinit -Du"),
}


def completed(shell, prefix, line, folder):
    env = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(folder), "TERM": "dumb"}
    if shell == "fish":
        script = f"source {prefix}/share/fish/vendor_completions.d/planish.fish; complete -C '{line}'"
        return [each.split("\t")[0] for each in run("fish", "-Nc", script, cwd=folder, env=env).splitlines()]
    start, setup = SHELLS[shell]
    # After the tab, Ctrl-A goes back to put a command in front that prints the words.
    keys = f'{setup.format(prefix)}\n{line}\t\x01printf "<%s>" \nexit\n'
    screen = typed_into(start.split(), keys, cwd=folder, env=env)
    return re.findall(r"<([\w.-]+)>", screen)[len(line.split()) - 1 :]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("planish quan", "quantize"),
        ("planish quantize m --max-k", "--max-kl"),
        ("planish run m --backend tr", "trt"),
        ("planish inspect --ir opt", "optimized"),
        ("planish run --json sm", "small.planish"),
        ("planish quantize m --recipe sm", "small.planish"),
        ("planish completion fi", "fish"),
    ],
)
def test_completion(prefix, tmp_path, shell, line, word):
    (tmp_path / "small.planish").touch()
    assert completed(shell, prefix, line, tmp_path) == [word]
