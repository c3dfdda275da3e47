"""llama.cpp's side of the quality comparison: KL divergence from the float model, by file size."""

import hashlib
import json
import re
import struct
import tempfile
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

import checkpoints
import peer
from common import BenchError, cached, file_name, run
from quality_variants import Variant

CONTEXT = 512
CALIBRATION_WINDOWS = 64
SCORED_WINDOWS = 40
# llama-perplexity scores the predictions made at positions 256 to 510 of each window.
SKIP = CONTEXT // 2
SCORED_TOKENS = SCORED_WINDOWS * (CONTEXT - 1 - SKIP)


@dataclass(frozen=True)
class Score:
    name: str
    bytes: int
    kl: float
    kl_stderr: float


class PeerQuality:
    """Scores variants of one model. Every step is cached under a digest of the texts and the method."""

    def __init__(self, model: str, valid: Path, test: Path, threads: int) -> None:
        self._model = model
        self._valid = valid
        self._test = test
        self._threads = threads
        self._tokenizer = Tokenizer.from_file(str(checkpoints.download(model) / "tokenizer.json"))
        method = f"{CONTEXT} {CALIBRATION_WINDOWS} {SCORED_WINDOWS}".encode()
        digest = hashlib.sha256(method + valid.read_bytes() + test.read_bytes()).hexdigest()[:12]
        self._folder = checkpoints.work_folder(model) / f"quality-{digest}"

    def excerpt(self) -> Path:
        """The calibration text of both sides."""
        return cached(self._folder / "calibration.txt", self._write_excerpt)

    def score(self, variant: Variant) -> Score:
        path = cached(self._folder / "scores" / f"{file_name(variant)}.json", partial(self._write_score, variant))
        return Score(**json.loads(path.read_text()))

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

    def _write_reference(self, output: Path) -> None:
        text = ["-f", self._test, "--chunks", SCORED_WINDOWS]
        source = checkpoints.float_gguf(self._model)
        self._run("llama-perplexity", source, *text, "-ctk", "f32", "-ctv", "f32", "--kl-divergence-base", output)
        self._check_tokens(output)

    def _check_tokens(self, reference: Path) -> None:
        count = SCORED_WINDOWS * CONTEXT
        # A magic word, the context, the vocabulary size and the number of windows precede the ids.
        layout = struct.Struct(f"=8s3i{count}i")
        with reference.open("rb") as file:
            fields = layout.unpack(file.read(layout.size))
        if list(fields[4:]) != self._tokenizer.encode(self._test.read_bytes().decode()).ids[:count]:
            raise BenchError(
                f"llama.cpp and the tokenizer of {self._model} do not give the same first {count} tokens "
                f"of {self._test}, so the scores would not compare. Use another or a longer text."
            )

    def _write_score(self, variant: Variant, output: Path) -> None:
        imatrix = cached(self._folder / "imatrix.gguf", self._write_imatrix)
        reference = cached(self._folder / "reference.logits", self._write_reference)
        if variant.positions:
            source = checkpoints.with_position_type(self._model, variant.positions)
        else:
            source = checkpoints.float_gguf(self._model)
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            file = Path(scratch) / "model.gguf"
            peer.quantize(source, file, variant.recipe, self._threads, imatrix)
            size = file.stat().st_size
            report = self._run("llama-perplexity", file, "--kl-divergence-base", reference, "--kl-divergence")
        found = re.search(r"Mean +KLD: +([\d.]+) ± +([\d.]+)", report)
        if not found:
            raise BenchError(f"llama-perplexity gave no KL divergence for {variant}:\n{report[-2000:]}")
        output.write_text(json.dumps(asdict(Score(str(variant), size, float(found[1]), float(found[2])))))
