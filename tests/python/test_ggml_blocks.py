"""Ties tests/convert/ggml_blocks_test.cpp to the gguf package: both must find the same checksums for the same noise."""

from pathlib import Path

import gguf
import numpy as np

CHECKSUMS = Path(__file__).parents[1] / "convert" / "ggml_checksums.txt"
SHAPE = (64, 768)


def checksum(kind):
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    state, noise = 1, bytearray()
    for _ in range(SHAPE[0] * SHAPE[1] // size * block_bytes):
        state = (state * 1664525 + 1013904223) % 2**32
        noise.append(state >> 24)
    with np.errstate(invalid="ignore"):
        numbers = gguf.dequantize(np.frombuffer(noise, np.uint8).reshape(SHAPE[0], -1), kind)
    total = 0
    for word in np.where(np.isnan(numbers), 1, numbers.view(np.uint32)).ravel().tolist():
        total = (total * 1000003 + word) % 2**64
    return total


def test_the_checksums_are_the_gguf_packages():
    lines = [line.split() for line in CHECKSUMS.read_text().splitlines()]
    assert len(lines) == 15
    for number, name, expected in lines:
        kind = gguf.GGMLQuantizationType(int(number))
        assert (kind.name, checksum(kind)) == (name, int(expected))
