"""llama.cpp's side of the quality comparison: KL divergence from the float model, by file size."""

import hashlib
import re
import struct
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

import checkpoints
import peer
from common import BenchError, cached, file_name, run
from quality_figures import Score
from quality_variants import Variant

CONTEXT = 512
CALIBRATION_WINDOWS = 64
SCORED_WINDOWS = 40
# llama-perplexity scores the predictions made at positions 256 to 510 of each window.
SKIP = CONTEXT // 2
SCORED_TOKENS = SCORED_WINDOWS * (CONTEXT - 1 - SKIP)


def _digest(text: Path) -> str:
    method = f"{CONTEXT} {CALIBRATION_WINDOWS} {SCORED_WINDOWS}".encode()
    return hashlib.sha256(method + text.read_bytes()).hexdigest()[:12]


class PeerQuality:
    """Makes and scores variants of one model. Every step is cached under a digest of its text and the method."""

    def __init__(self, model: str, valid: Path, threads: int) -> None:
        self._model = model
        self._valid = valid
        self._threads = threads
        self._tokenizer = Tokenizer.from_file(str(checkpoints.download(model) / "tokenizer.json"))
        self.folder = checkpoints.work_folder(model) / f"quality-{_digest(valid)}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def excerpt(self) -> Path:
        """The calibration text of both sides."""
        return cached(self.folder / "calibration.txt", self._write_excerpt)

    def file(self, variant: Variant) -> Path:
        return cached(self.folder / f"{file_name(variant)}.gguf", partial(self._write_variant, variant))

    def score(self, file: Path, text: Path, name: str) -> Score:
        reference = cached(self.folder / f"{_digest(text)}.logits", partial(self._write_reference, text))
        report = self._run("llama-perplexity", file, "--kl-divergence-base", reference, "--kl-divergence")
        found = re.search(r"Mean +KLD: +([\d.]+) ± +([\d.]+)", report)
        if not found:
            raise BenchError(f"llama-perplexity gave no KL divergence for {name}:\n{report[-2000:]}")
        return Score(name, file.stat().st_size, float(found[1]), float(found[2]))

    def _write_excerpt(self, output: Path) -> None:
        text = self._valid.read_bytes().decode()
        offsets = self._tokenizer.encode(text).offsets
        # A few tokens more, so that the cut cannot change how the last window is tokenized.
        last = CALIBRATION_WINDOWS * CONTEXT + 4
        if len(offsets) <= last:
            raise BenchError(f"{self._valid} has {len(offsets)} tokens, too few. Give a text of more than {last}.")
        output.write_bytes(text[: offsets[last][1]].encode())

    def _run(self, tool: str, model: Path, *flags: object) -> str:
        # The CPU's flash attention rounds to f16, which would count against the peer.
        common = ["-c", CONTEXT, "-b", CONTEXT, "-t", self._threads, "-fa", "off"]
        done = run(peer.tool(tool), "-m", model, *common, *flags)
        return done.stdout + done.stderr

    def _write_imatrix(self, output: Path) -> None:
        text = ["-f", self.excerpt(), "--chunks", CALIBRATION_WINDOWS]
        source = checkpoints.float_gguf(self._model)
        self._run("llama-imatrix", source, *text, "--process-output", "--no-ppl", "-o", output)

    def _write_reference(self, test: Path, output: Path) -> None:
        text = ["-f", test, "--chunks", SCORED_WINDOWS]
        source = checkpoints.float_gguf(self._model)
        self._run("llama-perplexity", source, *text, "-ctk", "f32", "-ctv", "f32", "--kl-divergence-base", output)
        self._check_tokens(test, output)

    def _check_tokens(self, test: Path, reference: Path) -> None:
        count = SCORED_WINDOWS * CONTEXT
        # A magic word, the context, the vocabulary size and the number of windows precede the ids.
        layout = struct.Struct(f"=8s3i{count}i")
        with reference.open("rb") as file:
            fields = layout.unpack(file.read(layout.size))
        if list(fields[4:]) != self._tokenizer.encode(test.read_bytes().decode()).ids[:count]:
            raise BenchError(
                f"llama.cpp and the tokenizer of {self._model} do not give the same first {count} tokens "
                f"of {test}, so the scores would not compare. Use another or a longer text."
            )

    def _write_variant(self, variant: Variant, output: Path) -> None:
        imatrix = cached(self.folder / "imatrix.gguf", self._write_imatrix)
        if variant.positions:
            source = checkpoints.with_position_type(self._model, variant.positions)
        else:
            source = checkpoints.float_gguf(self._model)
        peer.quantize(source, output, variant.recipe, self._threads, imatrix)
