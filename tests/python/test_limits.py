"""One step past each limit of docs/limits.md gives a refusal that names it.

Each function makes an input of the size `n` in a tiny model's folder, and gives the command that reads it there.
"""

import json
import os
import resource
import struct
import zlib

import numpy as np
import onnx
import pytest
from onnx import parser
from tiny_models import edit_json

TOKENIZE = "tokenize", ".", "-p", "a"
IMAGES = "size=1,stretch,scale=1,mean=0,std=1,layout=nchw"


def save_onnx(folder, signature, body="y = Identity (x)", functions=""):
    text = f'<ir_version: 9, opset_import: ["": 17, "own": 1]> m {signature} {{ {body} }} {functions}'
    onnx.save(parser.parse_model(text), folder / "m.onnx")
    return "m.onnx"


def eval_images(folder, settings=IMAGES):
    model = save_onnx(folder, "(float[n, 3, h, w] x) => (float[n, 3, h, w] y)")
    return "eval", model, "--reference", model, "--data", ".", "--preprocess", settings


def file_of(name, *command):
    def make(folder, n):
        (folder / name).touch()
        os.truncate(folder / name, n)  # a hole, which takes no disk
        return command

    return make


def flag(*command):
    return lambda folder, n: (*command, n)


def config(key, **others):
    def make(folder, n):
        edit_json(folder / "config.json", **others | {key: n})
        return "inspect", "."

    return make


def tokenizer(part):
    def make(folder, n):
        edit_json(folder / "tokenizer.json", **part(n))
        return TOKENIZE

    return make


def template(source):
    def make(folder, n):
        (folder / "chat_template.jinja").write_text(source(n))
        return *TOKENIZE, "--chat"

    return make


def gguf(contents):
    def make(folder, n):
        (folder / "m.gguf").write_bytes(b"GGUF\3\0\0\0" + contents(n))
        return "inspect", "m.gguf"

    return make


def split_by(pattern):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}}


def budgets(folder, n):
    return "quantize", ".", "--bits", ",".join(str(8 + index) for index in range(n)), "-o", "{bits}.planish"


def open_brackets(folder, n):
    """They are never closed, so the depth must be seen before the whole is parsed."""
    (folder / "config.json").write_text("[" * n)
    return "inspect", "."


def message_keys(folder, n):
    message = {"role": "user", "content": "a"} | dict.fromkeys(range(n - 2))
    (folder / "m.json").write_text(json.dumps([message]))
    return "tokenize", ".", "--messages", "m.json"


def gguf_parts(folder, n):
    name = f"m-00001-of-{n:05}.gguf"
    (folder / name).write_bytes(b"GGUF" + struct.pack("<I3Q11sIH", 3, 0, 1, 11, b"split.count", 2, n) + bytes(32))
    return "inspect", name


def learning_steps(folder, n):
    model = save_onnx(folder, "(float[n, 2] x) => (float[n, 2] y)")
    np.savez(folder / "d.npz", x=np.ones((8, 2), np.float32))
    flags = "--activations", "int8-static", "--method", "adaround", "--calib", "d.npz", "-o", "q.onnx"
    return "quantize", model, *flags, "--steps", n


def pickle_steps(folder, n):
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(b"\x80\x02" + b"N" * (n - 2) + b".")
    return "inspect", "."


def adapter_values(folder, n):
    (folder / "lora").mkdir()
    settings = {"base_model_name_or_path": str(folder), "target_modules": list(map(str, range(n - 1)))}
    (folder / "lora/adapter_config.json").write_text(json.dumps(settings))
    return "inspect", "lora"


def axes(folder, n):
    shape = ", ".join("1" * n)
    return "inspect", save_onnx(folder, f"(float[{shape}] x) => (float[{shape}] y)")


def onnx_functions(folder, bodies):
    head = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    functions = " ".join(f"{head} F{index} (x) => (y) {{ {body} }}" for index, body in enumerate(bodies))
    return "inspect", save_onnx(folder, "(float[1] x) => (float[1] y)", "y = own.F0 (x)", functions)


def onnx_nesting(folder, n):
    return onnx_functions(folder, [f"y = own.F{level} (x)" for level in range(1, n)] + ["y = Identity (x)"])


def onnx_nodes(folder, n):
    """Each function calls the next twice, so there are more than `n` calls."""
    twice = [f"a = own.F{level} (x) y = own.F{level} (a)" for level in range(1, n.bit_length())]
    return onnx_functions(folder, [*twice, "y = Identity (x)"])


def write_png(path, width, height):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = zlib.compress(bytes(height * (1 + (width + 7) // 8)), 1)
    chunks = b"IHDR" + struct.pack(">2I5B", width, height, 1, 0, 0, 0, 0), b"IDAT" + rows, b"IEND"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def image_height(folder, n):
    write_png(folder / "a.png", 10_000, n)
    return eval_images(folder)


def image_bytes(folder, n):
    file_of("a.png")(folder, n)
    return eval_images(folder)


def prepared_side(folder, n):
    write_png(folder / "a.png", 1, 1)
    return eval_images(folder, IMAGES.replace("size=1", f"size=1x{n}"))


def folder_depth(folder, n):
    (folder / ("a/" * n)).mkdir(parents=True)
    write_png(folder / ("a/" * n) / "a.png", 1, 1)
    return eval_images(folder)


def table_bytes(folder, n):
    file_of("t.csv")(folder, n)
    return "eval", save_onnx(folder, "(float[n, 2] x) => (float[n, 2] y)"), "--data", "t.csv"


def results(contents):
    def make(folder, n):
        (folder / "r.json").write_text(json.dumps(contents(n)))
        return "report", "r.json"

    return make


def scores(n):
    return {"results": [{"model": str(index), "accuracy": 0.5} for index in range(n)]}


def counts(n):
    return {"results": [{"model": str(index), "accuracy": 0.5, "count": 1 + index} for index in range(n)]}


def layers(n):
    return {"output": "m", "bytes": 1, "source_bytes": 2, "layers": [{"name": str(index)} for index in range(n)]}


MB = 10**6
MIXTURE = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_experts_per_tok": 1}
LIMITS = {
    "prompt file": (file_of("p", "run", ".", "-f", "p"), 256 * MB, "256 MB"),
    "messages file": (file_of("p", "run", ".", "--messages", "p"), 256 * MB, "256 MB"),
    "data file": (file_of("d", "eval", ".", "--data", "d"), 256 * MB, "256 MB"),
    "table": (table_bytes, 256 * MB, "256 MB"),
    "recipe": (file_of("r.json", "quantize", ".", "--recipe", "r.json"), 256 * MB, "256 MB"),
    "config.json": (file_of("config.json", "inspect", "."), 256 * MB, "256 MB"),
    "tokenizer.json": (file_of("tokenizer.json", *TOKENIZE), 256 * MB, "256 MB"),
    "results file": (file_of("r.json", "report", "r.json"), 64 * MB, "64.0 MB"),
    "device file": (file_of("d", "run", ".", "-p", "a", "--backend", "pim", "--pim-device", "d"), MB, "1.00 MB"),
    "preprocess file": (file_of("p", "quantize", "m.onnx", "--preprocess", "p"), 65_536, "65.5 kB"),
    "json nesting": (open_brackets, 128, "128 levels"),
    "message keys": (message_keys, 1024, "1024 keys"),
    "threads": (flag("run", ".", "-p", "a", "-n", 1, "--threads"), 1024, "1024"),
    "batch": (flag("bench", ".", "--prompt-tokens", 1, "--new-tokens", 1, "--batch-sizes"), 1024, "1024"),
    "rounds": (flag("bench", ".", "--prompt-tokens", 1, "--new-tokens", 1, "--rounds"), 100, "100"),
    "budgets": (budgets, 16, "16 budgets"),
    "learning steps": (learning_steps, MB, "--steps must be from 1 to 1000000"),
    "layers": (config("num_hidden_layers"), 4096, "4096"),
    "head": (lambda folder, n: config("head_dim")(folder, 2 * n), 4096, "8192"),
    "experts": (config("num_local_experts", **MIXTURE), 4096, "4096 a layer"),
    "experts in all": (config("num_local_experts", **MIXTURE, num_hidden_layers=64), 1024, "65536 in all"),
    "pickle steps": (pickle_steps, 5 * MB, "5000000 steps"),
    "adapter values": (adapter_values, 20_000, "20000 values"),
    "gguf tensors": (gguf(lambda n: struct.pack("<2Q", n, 0)), 2**20, "1048576 tensors"),
    "gguf array": (gguf(lambda n: struct.pack("<3Qc2IQ", 0, 1, 1, b"k", 9, 0, n)), 2**24, "too long"),
    "gguf parts": (gguf_parts, 1000, "m-00001-of-01001.gguf is split into more than 1000 parts"),
    "onnx axes": (axes, 32, "at most 32"),
    "onnx nesting": (onnx_nesting, 32, "32 deep"),
    "onnx nodes": (onnx_nodes, MB, "1000000 nodes"),
    "token id": (
        tokenizer(lambda n: {"model": {"type": "BPE", "vocab": {"a": n}, "merges": []}}),
        2**24 - 1,
        "16777215",
    ),
    "steps in a stage": (
        tokenizer(lambda n: {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * n}}),
        256,
        "256 steps",
    ),
    "pattern": (tokenizer(lambda n: split_by("a" * n)), 16_384, "16384 bytes"),
    "pattern nesting": (tokenizer(lambda n: split_by("(" * (n - 1) + "a" + ")" * (n - 1))), 64, "64 levels"),
    "added token": (tokenizer(lambda n: {"added_tokens": [{"id": 256, "content": "a" * n}]}), 4096, "4096 bytes"),
    "unigram piece": (
        tokenizer(lambda n: {"model": {"type": "Unigram", "unk_id": 0, "vocab": [["a", 0], ["a" * n, 0]]}}),
        1024,
        "1024 bytes",
    ),
    "template": (template(lambda n: "a" * n), MB, "1000000 bytes"),
    "template range": (template(lambda n: f"{{{{ range({n}) | length }}}}"), 100_000, "100000 numbers"),
    "template value": (template(lambda n: f"{{{{ ('a' * {n}) | length }}}}"), 64 * MB, "64 MB"),
    "image pixels": (image_height, 10_000, "100000000 pixels"),
    "image file": (image_bytes, 1000 * MB, "1.00 GB"),
    "prepared side": (prepared_side, 16_384, "16384"),
    "folder depth": (folder_depth, 16, "16 levels"),
    "results": (results(scores), 2000, "2000"),
    "scores and data": (results(counts), 200, "r.json there are more than 200"),
    "report layers": (results(layers), 100_000, "100000"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_one_more_is_refused(planish, editable_model, name):
    make, most, named = LIMITS[name]
    result = planish(*make(editable_model, most + 1), cwd=editable_model, check=False)
    assert result.returncode in (1, 2) and named in result.stderr.partition("error: ")[2], result.stderr[:1000]


@pytest.mark.parametrize("command", ["run", "tokenize"])
def test_messages_that_are_too_much_for_the_template_are_named(planish, editable_model, command):
    template(lambda n: f"{{{{ messages[0].content * {n} }}}}")(editable_model, 64 * MB + 1)
    (editable_model / "m.json").write_text('[{"role": "user", "content": "a"}]')
    message = planish.error(command, ".", "--messages", "m.json", cwd=editable_model)
    assert "cannot use m.json" in message and "64 MB. Give fewer" in message


def test_an_npz_file_unpacks_to_half_of_the_memory(planish, tmp_path):
    model = save_onnx(tmp_path, "(uint8[n, 1000] x) => (uint8[n, 1000] y)")
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((10_000, 1000), np.uint8))  # its header is the step past

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_RSS, (20 * MB, 20 * MB))

    command = "eval", model, "--reference", model, "--data", "d.npz"
    assert "d.npz unpacks to more than 10.0 MB" in planish.error(*command, cwd=tmp_path, preexec_fn=limit_memory)


def test_integer_weights_that_expand_too_far(planish, tmp_path):
    """One weight of 1 MB gives 267 of 4 MB, which is the first count beyond 1 GB and 64 times the file."""
    body = " ".join(f"w{n} = DequantizeLinear (w, s) x{n + 1} = Add (x{n}, w{n})" for n in range(267))
    name = save_onnx(tmp_path, "(float[1000, 1000] x0, float s) => (float[1000, 1000] x267)", body)
    model = onnx.load(tmp_path / name)
    del model.graph.input[1]
    constants = {"w": np.ones((1000, 1000), np.int8), "s": np.array(0.5, np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, key) for key, value in constants.items())
    onnx.save(model, tmp_path / name)
    message = planish.error("inspect", name, cwd=tmp_path)
    assert name in message and "64 times the size" in message


def test_a_recipe_with_a_number_beyond_any_integer(planish, tiny_model, tmp_path):
    (tmp_path / "recipe.json").write_text('{"method": "rtn", "size": 1e38}')
    assert "too large a 'size'" in planish.error("quantize", tiny_model, "--recipe", tmp_path / "recipe.json")
