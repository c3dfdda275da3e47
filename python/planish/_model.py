import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planish import _native
from planish._arguments import PathName, as_array, path_bytes, string_list
from planish._errors import Error, UsageError
from planish._results import Finding, Generation, PimLayer, PimReport, TaskResult, TensorInfo, Transcript

_native.set_python(os.fsencode(sys.executable or ""))


def _tensor_infos(ports: list[tuple[str, str, list[int]]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(name=name, dtype=dtype, shape=tuple(None if length < 0 else length for length in shape))
        for name, dtype, shape in ports
    )


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _turns(messages: Any) -> list[tuple[str, str]]:
    def is_message(message: object) -> bool:
        return isinstance(message, Mapping) and message.keys() == {"role", "content"}

    if not isinstance(messages, Sequence) or not all(map(is_message, messages)):
        raise UsageError('the prompt must be a string, or a list of messages that have just "role" and "content".')
    return [(message["role"], message["content"]) for message in messages]


def _finding(label: str, text: str, score: float, number: int, start: int, end: int) -> Finding:
    is_placed = start >= 0
    return Finding(
        label=label or None,
        text=text if is_placed else None,
        score=score,
        id=number if number >= 0 else None,
        start=start if is_placed else None,
        end=end if is_placed else None,
    )


class Model:
    """A model from `load` or `compile`. Threads that share one take turns; separate ones run side by side."""

    def __init__(self, _source: bytes, /, **_options: object) -> None:
        if "trust_remote_code" not in _options:
            raise UsageError("a Model comes from planish.load or planish.compile.")
        self._native = _native.Model(_source, **_options)
        info = self._native.info()
        self._name: str = info["name"]
        self._inputs = _tensor_infos(info["inputs"])
        self._outputs = _tensor_infos(info["outputs"])
        self._source = os.path.join(os.getcwdb(), _source) if os.path.exists(_source) else _source
        self._stamps = {os.path.abspath(file): _stamp(file) for file in info["files"]}
        self._is_trusted = bool(_options["trust_remote_code"])
        self._choices = {name: _options[name] for name in ("task", "base")}
        self._precision = {name: _options[name] for name in ("activations", "kv_cache")}
        self._optional_inputs = {"attention_mask", "token_type_ids"} if info["task"] else set()
        self._lock = threading.RLock()
        self._is_busy = False

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    def run(self, /, *by_position: Any, **by_name: Any) -> dict[str, NDArray[Any]]:
        """Takes arrays by position, by name or in one mapping, and gives the outputs by name, in the model's order."""
        names = [port.name for port in self._inputs]
        if len(by_position) == 1 and isinstance(by_position[0], Mapping):
            given = dict(by_position[0])
        elif len(by_position) <= len(names):
            given = dict(zip(names, by_position, strict=False))
        else:
            raise UsageError(f"{self._name} takes the inputs {names}, but was given {len(by_position)}.")
        if twice := given.keys() & by_name.keys():
            raise UsageError(f"the input '{min(twice)}' was given twice.")
        given |= by_name
        if not set(names) - self._optional_inputs <= given.keys() <= set(names):
            raise UsageError(f"{self._name} takes the inputs {names}, but was given {list(given)}.")
        arrays = {name: as_array(name, value) for name, value in given.items()}
        with self._turn():
            outputs = self._native.run(arrays)
        return {port.name: outputs[port.name] for port in self._outputs}

    def predict(
        self,
        text: str | None = None,
        text_pair: str | None = None,
        *,
        image: PathName | None = None,
        preprocess: PathName | None = None,
        top: int = 5,
    ) -> TaskResult:
        """Gives labels, entities, answers, fillers for masks or an embedding, as the model's task says.

        For question answering, `text` is the question and `text_pair` the passage.
        """
        with self._turn():
            fields = self._native.predict(
                text=text,
                text_pair=text_pair,
                image=None if image is None else path_bytes(image, "the image"),
                preprocess=None if preprocess is None else path_bytes(preprocess, "preprocess"),
                top=top,
            )
        return TaskResult(
            task=fields["task"],
            findings=[_finding(*each) for each in fields["findings"]],
            embedding=np.array(fields["embedding"], np.float32) if fields["embedding"] else None,
        )

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        max_tokens: int = 256,
        temperature: float = 0.7,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        repetition_penalty: float = 1,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
        ignore_eos: bool = False,
        speculate: bool = True,
        template_variables: Mapping[str, Any] | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> Generation:
        """Continues a string as it is, or replies to a list of chat messages. An encoder-decoder answers a string.

        `on_text` gets each piece of text as it becomes certain. To stop early, raise an exception in it.
        """
        is_text = isinstance(prompt, str)
        if is_text and template_variables:
            raise UsageError("template_variables are for a chat. Give the prompt as a list of messages.")
        with self._turn():
            fields = self._native.generate(
                prompt=prompt if is_text else None,
                messages=None if is_text else _turns(prompt),
                max_tokens=max_tokens,
                temperature=temperature,
                top_k=top_k,
                top_p=top_p,
                min_p=min_p,
                repetition_penalty=repetition_penalty,
                seed=seed,
                stop=string_list(stop),
                ignore_eos=ignore_eos,
                speculate=speculate,
                template_variables=json.dumps(dict(template_variables)) if template_variables else None,
                on_text=on_text,
            )
        return Generation(**fields)

    def transcribe(self, audio: PathName, *, language: str | None = None, translate: bool = False) -> Transcript:
        """The words in an audio file. `language` is a code such as "de", and is detected by default."""
        with self._turn():
            fields = self._native.transcribe(path_bytes(audio, "the audio"), language=language, translate=translate)
        return Transcript(**fields)

    def pim_report(self) -> PimReport:
        """What all calls so far have cost on the simulated device. It needs `backend="pim"`."""
        with self._turn():
            fields = self._native.pim_report()
        fields["layers"] = [PimLayer(*layer) for layer in fields["layers"]]
        return PimReport(**fields)

    def save(self, output: PathName, *, opset: int | None = None, format: str | None = None) -> None:
        """Writes the model as it is: as `.planish`, `.onnx` or `.gguf`, or in the `format` that `export` takes."""
        with self._turn():
            self._native.save(path_bytes(output, "the output"), opset=opset, format=format)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self._inputs, self._outputs))
        return f"<planish.Model {self._name}: {inputs} -> {outputs}>"

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise UsageError(f"{self._name} is in the middle of a call. Load a second model for use in callbacks.")
            try:
                self._is_busy = True
                yield
            finally:
                self._is_busy = False

    def _unchanged_source(self) -> bytes:
        """The name under which the same model can be opened again."""
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise Error(f"{file} has changed since {self._name} was loaded. Load it again.")
        return self._source


def load(
    model: PathName,
    *,
    task: str | None = None,
    base: PathName | None = None,
    draft: PathName | None = None,
    activations: str | None = None,
    kv_cache: str | None = None,
    skip_padding: bool = False,
    split: bool = False,
    context: int | None = None,
    threads: int | None = None,
    backend: str = "auto",
    device_memory: int | str | None = None,
    offload: str = "auto",
    pim_device: PathName | None = None,
    pim_host: str = "cpu",
    trust_remote_code: bool = False,
) -> Model:
    """Opens whatever the command takes as MODEL: a file, a folder or a Hugging Face name.

    `draft` is a small language model with the same tokenizer, which proposes tokens to `Model.generate`. With
    `skip_padding`, `Model.run` does not compute the tokens that attention_mask hides, and gives zeros for them. With
    `split`, each process that mpirun started holds a share of the weights, and all must make the same calls.
    `offload`, `pim_device` and `pim_host` are for `backend="pim"`.
    """
    source = path_bytes(model, "the model")
    return Model(
        source,
        task=task,
        base=None if base is None else path_bytes(base, "the base"),
        draft=None if draft is None else path_bytes(draft, "the draft"),
        activations=activations,
        kv_cache=kv_cache,
        skip_padding=skip_padding,
        split=split,
        context=context,
        threads=threads,
        backend=backend,
        device_memory=None if device_memory is None else str(device_memory),
        offload=offload,
        pim_device=None if pim_device is None else path_bytes(pim_device, "pim_device"),
        pim_host=pim_host,
        trust_remote_code=trust_remote_code,
    )
