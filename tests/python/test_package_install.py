"""`pip install .` into a fresh environment. It compiles the library again."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

PROGRAM = """
import importlib.metadata, pathlib, sys, planish
package = pathlib.Path(planish.__file__).parent
assert package.is_relative_to(sys.prefix) and importlib.metadata.version("planish") == planish.__version__
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert str(package / "libplanish.so") in open("/proc/self/maps").read()
assert importlib.metadata.entry_points(group="torch_dynamo_backends").names == {"planish"}
print(planish.load(sys.argv[1]).generate("Hi", max_tokens=8, temperature=0).ids)
"""


def test_pip_install(planish, tiny_file, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    programs = tmp_path / "venv/bin"

    def run(*command, check=True):
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    run(sys.executable, "-m", "venv", "venv")
    run(programs / "python", "-m", "pip", "install", Path(__file__).parents[2])
    assert run(programs / "python", "-c", PROGRAM, tiny_file).stdout == f"{planish.greedy(tiny_file, 'Hi', 8)['ids']}\n"
    for command in [programs / "planish"], [programs / "python", "-m", "planish"]:
        assert run(*command, "--version").stdout == planish("--version").stdout

    # Both the package's command and another on the same PATH reach the converter, which has no framework here.
    (tmp_path / "config.json").write_text('{"model_type": "electra"}')
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    assert "lacks the package transformers" in run(programs / "planish", "inspect", ".", check=False).stderr
    environment["PATH"] = str(programs)
    assert "lacks the package transformers" in run(planish.binary, "inspect", ".", check=False).stderr
