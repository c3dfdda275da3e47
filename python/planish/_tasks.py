import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from planish import _native
from planish._arguments import PathName, path_bytes, string_list
from planish._data import Data, data_options
from planish._errors import UsageError
from planish._model import Model, load
from planish._results import CompressedLayer, CompressReport, Differences, QuantizeReport, Scores, Trial


def _source_of(model: PathName | Model) -> bytes:
    if isinstance(model, Model):
        return model._unchanged_source()
    if not isinstance(model, str | bytes | os.PathLike):
        raise UsageError(
            f"the model must be a name, a path or a planish.Model, not a {type(model).__name__}. "
            "planish.compile(model, example_inputs) makes one."
        )
    return path_bytes(model, "the model")


def _choices_of(model: PathName | Model, task: str | None) -> dict[str, object]:
    """A loaded model is opened again with the task and the base that it was loaded with."""
    choices: dict[str, object] = model._choices if isinstance(model, Model) else {"task": None, "base": None}
    return choices if task is None else choices | {"task": task}


def _all_trusted(*models: PathName | Model | None) -> bool:
    """Trust in one model must not pass to a second that is only named."""
    given = [model for model in models if model is not None]
    return all(isinstance(model, Model) for model in given) and any(
        isinstance(model, Model) and model._is_trusted for model in given
    )


def _input_names(model: PathName | Model, task: str | None, trust_remote_code: bool) -> Callable[[], list[str]]:
    @functools.cache
    def names() -> list[str]:
        loaded = (
            model
            if isinstance(model, Model)
            else load(model, task=task, threads=1, trust_remote_code=trust_remote_code)
        )
        return [port.name for port in loaded.inputs]

    return names


def _without_scratch(fields: dict[str, Any], scratch: str) -> dict[str, Any]:
    for key in fields.keys() & {"data", "calibration"}:
        if fields[key].startswith(scratch):
            fields[key] = "the given text"
    return fields


def _make(
    maker: Callable[..., dict[str, Any]],
    model: PathName | Model,
    output: PathName | None,
    *,
    calib: Data | None,
    data: Data | None,
    task: str | None,
    trust_remote_code: bool,
    **options: Any,
) -> dict[str, Any]:
    """Calls a native function that calibrates on some data, writes a model and judges it on other data."""
    source = _source_of(model)
    if calib is data and isinstance(data, Iterator):
        raise UsageError("calib and data are the same iterator. Judge on other samples than those to calibrate on.")
    names = _input_names(model, task, trust_remote_code)
    for key, value in options.items():
        if value is not None and key in {"preprocess", "recipe", "work_dir", "config", "encodings"}:
            options[key] = path_bytes(value, key)
        elif value is not None and key in {"size", "memory", "device_memory"}:
            options[key] = str(value)
    options["exclude"] = string_list(options["exclude"])
    with tempfile.TemporaryDirectory(prefix="planish-") as scratch:
        fields = maker(
            source,
            output=None if output is None else path_bytes(output, "the output"),
            trust_remote_code=trust_remote_code or _all_trusted(model),
            **options,
            **_choices_of(model, task),
            **data_options("calib", calib, names, Path(scratch)),
            **data_options("data", data, names, Path(scratch)),
        )
    return _without_scratch(fields, scratch)


def quantize(
    model: PathName | Model,
    output: PathName | None = None,
    *,
    weights: str | None = None,
    activations: str | None = None,
    method: str | None = None,
    effort: str | None = None,
    bits: float | None = None,
    size: int | str | None = None,
    max_kl: float | None = None,
    max_drop: float | None = None,
    memory: int | str | None = None,
    context: int | None = None,
    recipe: PathName | None = None,
    work_dir: PathName | None = None,
    format: str | None = None,
    calib: Data | None = None,
    data: Data | None = None,
    preprocess: PathName | None = None,
    exclude: str | Iterable[str] | None = None,
    requantize: bool = False,
    config: PathName | None = None,
    granularity: str | None = None,
    ranges: str | None = None,
    encodings: PathName | None = None,
    encodings_version: str | None = None,
    steps: int | None = None,
    candidates: str | None = None,
    metric: Callable[[str], float] | None = None,
    metric_command: str | None = None,
    task: str | None = None,
    threads: int | None = None,
    backend: str = "auto",
    device_memory: int | str | None = None,
    trust_remote_code: bool = False,
) -> QuantizeReport:
    """Writes a quantized file, reopens it and measures it. The keywords are the flags of `planish quantize`.

    `metric` does what --metric-command does: it gets the path of each candidate, and returns its score.
    """
    for name, budget in {"bits": bits, "max_kl": max_kl, "max_drop": max_drop, "memory": memory}.items():
        if budget == 0:
            raise UsageError(f"{name} must be more than 0, or None for the default.")
    fields = _make(
        _native.quantize,
        model,
        output,
        calib=calib,
        data=data,
        preprocess=preprocess,
        task=task,
        trust_remote_code=trust_remote_code,
        weights=weights,
        activations=activations,
        method=method,
        effort=effort,
        bits=bits,
        size=size,
        max_kl=max_kl,
        max_drop=max_drop,
        memory=memory,
        context=context,
        recipe=recipe,
        work_dir=work_dir,
        format=format,
        exclude=exclude,
        requantize=requantize,
        config=config,
        granularity=granularity,
        ranges=ranges,
        encodings=encodings,
        encodings_version=encodings_version,
        steps=steps,
        candidates=candidates,
        metric=None if metric is None else lambda path: float(metric(path)),
        metric_command=metric_command,
        threads=threads,
        backend=backend,
        device_memory=device_memory,
    )
    for key in "attempts", "pareto":
        fields[key] = [Trial(*trial) for trial in fields[key]]
    return QuantizeReport(**fields)


def analyze(
    model: PathName | Model,
    *,
    weights: str | None = None,
    activations: str | None = None,
    method: str | None = None,
    effort: str | None = None,
    calib: Data | None = None,
    data: Data | None = None,
    preprocess: PathName | None = None,
    exclude: str | Iterable[str] | None = None,
    config: PathName | None = None,
    granularity: str | None = None,
    ranges: str | None = None,
    encodings: PathName | None = None,
    steps: int | None = None,
    task: str | None = None,
    threads: int | None = None,
    backend: str = "auto",
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """Finds the layers that suffer most on fixed grids. It takes the flags of `planish analyze`, and gives its JSON."""
    fields = _make(
        lambda source, **options: json.loads(_native.analyze(source, **options)),
        model,
        None,
        calib=calib,
        data=data,
        preprocess=preprocess,
        task=task,
        trust_remote_code=trust_remote_code,
        weights=weights,
        activations=activations,
        method=method,
        effort=effort,
        exclude=exclude,
        config=config,
        granularity=granularity,
        ranges=ranges,
        encodings=encodings,
        steps=steps,
        threads=threads,
        backend=backend,
        device_memory=None,
    )
    return {"format": "planish.analyze", "version": 1, **fields}


def compress(
    model: PathName | Model,
    output: PathName | None = None,
    *,
    macs: float | None = None,
    parameters: float | None = None,
    ratios: Mapping[str, float] | None = None,
    method: str | None = None,
    multiple: int | None = None,
    tune: bool = False,
    effort: str | None = None,
    calib: Data | None = None,
    data: Data | None = None,
    preprocess: PathName | None = None,
    exclude: str | Iterable[str] | None = None,
    task: str | None = None,
    threads: int | None = None,
    backend: str = "auto",
    device_memory: int | str | None = None,
    trust_remote_code: bool = False,
) -> CompressReport:
    """Writes a factored and pruned model and measures it. The keywords are the flags of `planish compress`."""
    fields = _make(
        _native.compress,
        model,
        output,
        calib=calib,
        data=data,
        preprocess=preprocess,
        task=task,
        trust_remote_code=trust_remote_code,
        macs=macs,
        parameters=parameters,
        ratios=ratios,
        method=method,
        multiple=multiple,
        tune=tune,
        effort=effort,
        exclude=exclude,
        threads=threads,
        backend=backend,
        device_memory=device_memory,
    )
    fields["layers"] = [CompressedLayer(**layer) for layer in fields["layers"]]
    return CompressReport(**fields)


def evaluate(
    model: PathName | Model,
    data: Data | None = None,
    *,
    reference: PathName | Model | None = None,
    context: int | None = None,
    skip: int = 0,
    limit: int | None = None,
    preprocess: PathName | None = None,
    task: str | None = None,
    activations: str | None = None,
    kv_cache: str | None = None,
    threads: int | None = None,
    backend: str = "auto",
    device_memory: int | str | None = None,
    offload: str = "auto",
    pim_device: PathName | None = None,
    pim_host: str = "cpu",
    trust_remote_code: bool = False,
) -> Scores:
    """Scores a model on data, and against a reference if there is one. The keywords are the flags of `planish eval`."""
    source = _source_of(model)
    choices = _choices_of(model, task)
    for name, value in _choices_of(reference, None).items() if reference is not None else ():
        if value is not None and value != choices[name]:
            raise UsageError(
                f"the reference was loaded with another {name} than the model, and one {name} serves both. "
                "Export the reference to a .planish file, and give that."
            )
    loaded_with = model._precision if isinstance(model, Model) else {}
    with tempfile.TemporaryDirectory(prefix="planish-") as scratch:
        fields = _native.evaluate(
            source,
            reference=None if reference is None else _source_of(reference),
            context=context,
            skip=skip,
            limit=limit,
            preprocess=None if preprocess is None else path_bytes(preprocess, "preprocess"),
            **choices,
            activations=activations or loaded_with.get("activations"),
            kv_cache=kv_cache or loaded_with.get("kv_cache"),
            threads=threads,
            backend=backend,
            device_memory=None if device_memory is None else str(device_memory),
            offload=offload,
            pim_device=None if pim_device is None else path_bytes(pim_device, "pim_device"),
            pim_host=pim_host,
            trust_remote_code=trust_remote_code or _all_trusted(model, reference),
            **data_options("data", data, _input_names(model, task, trust_remote_code), Path(scratch)),
        )
    if isinstance(model, Model):
        fields["model"] = model._name
    for name in "token_differences", "template_differences":
        fields[name] = fields[name] and Differences(*fields[name])
    return Scores(**_without_scratch(fields, scratch))


def show_progress(show: bool) -> None:
    """Progress and notes go to stderr unless this turns them off. Warnings always do."""
    _native.show_progress(bool(show))
