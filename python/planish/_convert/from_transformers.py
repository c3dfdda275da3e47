"""Converts a Hugging Face checkpoint whose architecture is not native."""

import contextlib
import inspect
import json
import os
from pathlib import Path
from typing import Any

from planish._convert.failures import TRUST_HELP, explained
from planish._errors import Error

COMPILE_HELP = 'Load it in Python, and call planish.compile(model, example_inputs).save("model.planish").'
# Lengths to trace with, for axes that must come out open.
BATCH, TOKENS, SAMPLES, PIXELS = 2, 11, 16_000, (160, 224)


class Checkpoint:
    """Construction reads only the config, and throws if that rules out converting."""

    def __init__(self, folder: Path, trusted: bool, repository: str | None, revision: str | None) -> None:
        if not trusted:
            os.environ["HF_HUB_OFFLINE"] = "1"  # a config can name kernels and backbones to fetch
        import transformers

        self.folder = folder
        self.trusted = trusted
        stated = self._json("config.json")
        kind = stated.get("model_type", "timm_wrapper")
        has_own_code = bool(stated.get("auto_map"))
        if has_own_code and not trusted:
            raise Error(f"config.json has an auto_map: the model is defined by its own code. {TRUST_HELP}")
        if kind not in transformers.CONFIG_MAPPING and not has_own_code:
            raise Error(
                f'config.json has the model_type "{kind}", which neither planish nor transformers '
                f"{transformers.__version__} knows. Check the name, or upgrade transformers."
            )
        if stated.get("quantization_config"):
            raise Error("config.json has a quantization_config: the model is already quantized. Use the float model.")

        # planish fetches no code, so transformers must.
        self.source = repository if has_own_code and repository else str(folder)
        self.options = {"trust_remote_code": has_own_code, "revision": revision or "main"}
        with explained("transformers cannot read config.json", "Check that file."):
            self.config = transformers.AutoConfig.from_pretrained(self.source, **self.options)
        if "pretrained_cfg" in stated and self.config.model_args:
            self.config.model_args.pop("num_classes", None)  # timm saves it twice, and transformers would pass both
        self.loader = self._loader(stated)

    def _json(self, name: str) -> Any:
        with explained(f"{name} cannot be read", "Check that file."):
            return json.loads((self.folder / name).read_bytes()) if (self.folder / name).exists() else {}

    def _loader(self, stated: dict[str, Any]) -> Any:
        import transformers

        if not stated.get("architectures"):
            is_classifier = "pretrained_cfg" in stated and self.config.num_labels > 0
            return transformers.AutoModelForImageClassification if is_classifier else transformers.AutoModel
        name = str(stated["architectures"][0])
        own = [auto for auto, target in (stated.get("auto_map") or {}).items() if str(target).endswith(f".{name}")]
        loader = getattr(transformers, own[0] if own else name, None)
        if not own and not (isinstance(loader, type) and issubclass(loader, transformers.PreTrainedModel)):
            raise Error(f"config.json names the class {name}, which transformers lacks. {COMPILE_HELP}")
        return loader

    def _load(self) -> Any:
        import torch

        if not self.trusted and not any(self.folder.glob("*.safetensors")) and any(self.folder.glob("*.bin")):
            raise Error(f"its weights are a pickle, and loading one can run code that it holds. {TRUST_HELP}")
        with explained("transformers cannot load it", "Check that the folder has all of the model's files."):
            model, report = self.loader.from_pretrained(
                self.source,
                config=self.config,
                dtype=torch.float32,
                attn_implementation="eager",
                use_safetensors=None if self.trusted else True,
                output_loading_info=True,
                **self.options,
            )
        # transformers fills these at random. Some serve only in training, and this shows which do not.
        self.missing = sorted(report["missing_keys"])
        for name, tensor in model.state_dict().items():
            if name in self.missing and tensor.is_floating_point():
                tensor.fill_(torch.nan)
        return model.eval()

    def _image_shape(self) -> tuple[int, list[int] | None]:
        """The channels and, if the config states them, the height and the width."""
        if size := (getattr(self.config, "pretrained_cfg", None) or {}).get("input_size"):
            return size[0], list(size[1:])
        vision = getattr(self.config, "vision_config", None) or getattr(self.config, "encoder", None) or self.config
        size = getattr(vision, "image_size", None)
        return getattr(vision, "num_channels", 3), [size, size] if isinstance(size, int) else size and list(size)

    def _example(self, parameters: set[str]) -> tuple[dict[str, Any], dict[str, list[bool]]]:
        """The inputs that the model's own tokenizer or processor would give, and which of their lengths are made up."""
        import torch

        config = self.config
        example, made_up = {}, {}

        def add(name: str, tensor: Any, *stated: bool) -> None:
            if name in parameters:
                example[name], made_up[name] = tensor, [True, *(not each for each in stated)]

        torch.manual_seed(0)
        vocabulary = getattr(config.get_text_config(), "vocab_size", None) or 1
        mask = torch.ones(BATCH, TOKENS, dtype=torch.int64)
        mask[1, -3:] = 0
        if "input_ids" in parameters:
            ids = torch.randint(min(5, vocabulary - 1), min(100, vocabulary), mask.shape)
            if isinstance(end := getattr(config.get_text_config(), "eos_token_id", None), int) and end < vocabulary:
                ids[:, 1] = end  # some heads read the state at this token
            add("input_ids", ids, False)
            add("attention_mask", mask, False)
            if getattr(config, "type_vocab_size", 0) > 1:
                add("token_type_ids", 1 - mask, False)
        if "pixel_values" in parameters:
            channels, size = self._image_shape()
            add("pixel_values", torch.randn(BATCH, channels, *size or PIXELS), True, bool(size), bool(size))
        if "input_values" in parameters:
            add("input_values", torch.randn(BATCH, SAMPLES), False)
            if self._json("preprocessor_config.json").get("return_attention_mask"):
                add("attention_mask", torch.arange(SAMPLES).lt(torch.tensor([[SAMPLES], [SAMPLES // 2]])).long(), False)
        if config.model_type == "whisper":
            add("input_features", torch.randn(BATCH, config.num_mel_bins, 2 * config.max_source_positions), True, True)
        if not example:
            raise Error(f"planish does not know which inputs a {config.model_type} model takes. {COMPILE_HELP}")
        if config.is_encoder_decoder and not self.loader.__name__.endswith(("Classification", "QuestionAnswering")):
            add("decoder_input_ids", torch.randint(0, min(100, vocabulary), (BATCH, TOKENS - 4)), False)
        return example, made_up

    def _save_tokenizer(self, path: Path) -> None:
        """Older checkpoints have only the vocabulary."""
        import transformers

        present = {file.name for file in self.folder.iterdir()}
        if "tokenizer.json" not in present and present & {"vocab.txt", "merges.txt"}:
            with contextlib.suppress(Exception):  # the model still takes tensors, and text then gets a clear error
                transformers.AutoTokenizer.from_pretrained(self.source, **self.options).backend_tokenizer.save(
                    str(path)
                )

    def convert(self, path: Path) -> None:
        import torch

        from planish._convert.from_torch import convert_call
        from planish._convert.signatures import require_open
        from planish._convert.torch_calls import FlatCall, named_tensors

        model = self._load()
        parameters = set(inspect.signature(model.forward).parameters)
        example, made_up = self._example(parameters)
        arguments = example | ({"use_cache": False} if "use_cache" in parameters else {})
        with explained(f"it fails on {', '.join(example)}", COMPILE_HELP), torch.no_grad():
            outputs = [tensor for _, tensor in named_tensors(model(**arguments), "")]
        if self.missing and any(tensor.isnan().any() for tensor in outputs):
            raise Error(
                f"its weights lack {', '.join(self.missing[:5])}, which {type(model).__name__} needs. Check "
                '"architectures" in config.json.'
            )
        convert_call(FlatCall(model, (), arguments), path)
        require_open(path, made_up)
        self._save_tokenizer(path.with_name("tokenizer.json"))
