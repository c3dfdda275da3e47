"""Writes sound files for the fuzzer to start from, into a folder for each target. Run by scripts/fuzz."""

import io
import json
import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import sentencepiece
import test_tokenizer
import torch
from gguf_files import write_gguf
from onnx.backend.test.loader import load_model_tests
from random_graphs import RandomGraph
from safetensors.torch import load_file, save
from test_chat_template import TEMPLATES
from test_families import CHECKPOINTS, ROPE_SCALINGS
from test_onnx_contrib import NODES, ROUNDED_NODES, node_model
from test_serve_schemas import SCHEMAS
from test_stores import EXCHANGE, random_go_template
from tiny_encoders import WORDS, save_encoder
from tiny_models import save_tiny_model
from tokenizers.implementations import BertWordPieceTokenizer

STORED = Path(__file__).parents[1] / "api/stored"


def written_by(write, *args, **options):
    stream = io.BytesIO()
    write(stream, *args, **options)
    return stream.getvalue()


def small_decoder(scratch, family, width, **settings):
    names = (
        ("n_embd", "n_inner", "n_layer")
        if family == "gpt2"
        else ("hidden_size", "intermediate_size", "num_hidden_layers")
    )
    sizes = dict(zip(names, (width, width, 1), strict=True)) | ({"n_positions": 16} if family == "gpt2" else {})
    kept = {
        key: value for key, value in settings.items() if key not in ("shard_size", "layer_types", "num_attention_heads")
    }
    return save_tiny_model(Path(tempfile.mkdtemp(dir=scratch)), family, **kept | sizes)


def safetensors(scratch):
    folders = [
        small_decoder(scratch, family, 16, **settings)
        for name, (family, settings) in CHECKPOINTS.items()
        if "longrope" not in name
    ]
    folders += [
        small_decoder(scratch, "llama", 16, rope_parameters=rope | {"rope_theta": 1e4}) for rope in ROPE_SCALINGS
    ]
    for name in "BertForMaskedLM", "DistilBertModel", "ViTModel", "ResNetForImageClassification":
        save_encoder(scratch / name, name)
        folders.append(scratch / name)
    for folder in folders:
        yield save(load_file(folder / "model.safetensors"), {"config": (folder / "config.json").read_text()})


def planish(_):
    return (file.read_bytes() for file in sorted(STORED.glob("*.planish")))


def gguf(scratch):
    for name, kind in {"gpt2": "Q8_0", "llama": "Q4_0", "qwen3": "Q5_1", "gemma2": "BF16", "mixtral": "Q4_1"}.items():
        family, settings = CHECKPOINTS[name]
        yield write_gguf(small_decoder(scratch, family, 32, **settings), scratch / "model.gguf", kind).read_bytes()


def with_constant_inputs(case):
    """The fuzzer then changes the numbers too, and sizes are worked out at load."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        if isinstance(value, np.ndarray | np.generic):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
    return model


def onnx_models(_):
    models = [RandomGraph(seed).model for seed in range(200)] + list(
        map(with_constant_inputs, load_model_tests(kind="node"))
    )
    yield from (model.SerializeToString() for model in models if model.ByteSize() < 4000)
    for name, inputs, attributes in NODES + ROUNDED_NODES:
        yield node_model(name, inputs, **attributes)[0].SerializeToString()


def pickle(_):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {
        "a": base,
        "b": base.T[1:, ::2],
        "c": base.bfloat16(),
        "d": torch.nn.Parameter(base),
        "e": torch.tensor(1),
    }
    for contents in tensors, {"epoch": 3, "state_dict": torch.nn.Linear(2, 2).state_dict(), "rates": [0.1, None, {1}]}:
        for zipped in False, True:
            for protocol in 2, 4:
                stream = io.BytesIO()
                torch.save(contents, stream, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
                yield stream.getvalue()


def npy(_):
    base = np.arange(24).reshape(2, 3, 4)
    arrays = [base.astype(kind) for kind in ("<f2", ">f4", "?", ">i8", "u1")] + [base.T, base[:0], np.float64(1)]
    yield from (written_by(np.save, array) for array in arrays)
    yield written_by(np.lib.format.write_array, base, version=(2, 0))
    yield from (written_by(write, a=base, b=base.T) for write in (np.savez, np.savez_compressed))


def tokenizer(_):
    made = [make() for make in (test_tokenizer.MAIN_STYLES | test_tokenizer.OTHER_STYLES).values()]
    for step in [None, *test_tokenizer.PRE_TOKENIZERS]:
        made.append(BertWordPieceTokenizer({word: index for index, word in enumerate(WORDS)}))
        made[-1].pre_tokenizer = step or made[-1].pre_tokenizer
    config = {"eos_token": "</s>", "add_bos_token": True, "bos_token": {"content": "<s>"}, "model_max_length": 9}
    config["added_tokens_decoder"] = {"999": {"content": "cat", "special": False, "lstrip": True}}
    for each in made:
        yield json.dumps([json.loads(each.to_str()), config])
    text, stream = iter(test_tokenizer.training_text()), io.BytesIO()
    options = {"vocab_size": 200, "hard_vocab_limit": False, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=text, model_writer=stream, num_threads=1, **options)
    yield stream.getvalue()


def go_template(_):
    start = "{{ $n := 0 }}{{ range $i, $m := .Messages }}"
    return [EXCHANGE] + [start + random_go_template(random.Random(seed)) + "{{ end }}" for seed in range(40)]


def recipe(_):
    plain = {"method": "gptq,balance", "weights": "int4", "activations": "int8", "effort": "quick", "exclude": ["a*"]}
    changes = [{"format": "gguf", "weights": "Q4_K_M"}, {"format": "onnx", "weights": "f16", "activations": "f16"}]
    changes += [{"weights": "mixed", "types": {"a": "vq2"}, budget: 4} for budget in ("bits", "size", "max_kl")]
    changes += [{"weights": "vq2.5"}, {"format": "vptq", "weights": "vptq", "memory": 9, "context": 9}]
    changes += [{"granularity": "block:8", "ranges": "percentile:99", "steps": 2, "candidates": "w8a8"}]
    return [json.dumps(each) for each in [{"recipe": plain}] + [plain | change for change in changes]]


TARGETS = {
    "safetensors": safetensors,
    "planish": planish,
    "gguf": gguf,
    "onnx": onnx_models,
    "pickle": pickle,
    "npy": npy,
    "tokenizer": tokenizer,
    "template": lambda _: TEMPLATES,
    "go-template": go_template,
    "schema": lambda _: map(json.dumps, SCHEMAS),
    "recipe": recipe,
    "table": lambda _: [
        'text,label\n"a, ""b""\nc",1\n',
        "\ufeffTitle\r\n\r\nText;Label\r\na;0,5\r\n",
        "a\tlabel\n1\t2\n",
    ],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for target, make in TARGETS.items():
        (folder := Path(sys.argv[1]) / target).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            for index, seed in enumerate(make(Path(scratch))):
                (folder / str(index)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
