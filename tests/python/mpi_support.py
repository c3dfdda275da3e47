"""Starts ranks on this machine."""

import os
import shlex
import shutil
import subprocess

import pytest
from conftest import Planish

FLAGS = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="install Open MPI")


def mpirun(*arguments, env=None):
    """A hang fails the test."""
    command = ["mpirun", *FLAGS, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )


def on_ranks(planish, count, folder):
    """The command, under mpirun."""
    script = folder / f"planish-on-{count}"
    script.write_text(
        f'#!/bin/sh\nexec mpirun {shlex.join([*FLAGS, "-n", str(count), planish.binary])} "$@" </dev/null\n'
    )
    script.chmod(0o755)
    return Planish(str(script), folder)
