"""Runs the tests of planish.ops again, with their tensors on the emulated GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

QUICK = ["graphs", "linear", "shapes", "paged_attention"]
SLOW = ["elements", "norms", "other_attention", "positions", "sampling", "self_attention"]


@pytest.mark.parametrize("part", QUICK + [pytest.param(part, marks=pytest.mark.full) for part in SLOW])
def test_on_the_emulated_gpu(emulated_gpu, part):
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name(f"test_ops_{part}.py")]
    result = subprocess.run(command, env=os.environ | emulated_gpu, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
