"""An older checkpoint's vocab.txt, vocab.json and merges.txt, as editors and failed downloads leave them."""

import json

import pytest

FILES = {
    "bert": {"vocab.txt": "[UNK]\n[CLS]\n[SEP]\nab\n"},
    "gpt2": {"vocab.json": '{"a": 0, "b": 1, "ab": 2}', "merges.txt": "#version: 0.2\na b\n"},
}


def tokenize(folder, name, contents):
    model_type = "bert" if name == "vocab.txt" else "gpt2"
    for file, text in (
        FILES[model_type] | {"config.json": json.dumps({"model_type": model_type}), name: contents}
    ).items():
        (folder / file).write_text(text)
    return "tokenize", folder, "-p", "ab"


@pytest.mark.parametrize(
    ("name", "contents", "ids"),
    [
        ("vocab.txt", "[UNK] \n[CLS]\t\r\n[SEP]  \n \nab \n", [1, 4, 2]),
        ("merges.txt", "#version: 0.2 \n  \na b \r\n", [2]),
        ("merges.txt", "#version: 0.2\n", [0, 1]),
    ],
    ids=range(3),
)
def test_forms_that_are_read(planish, tmp_path, name, contents, ids):
    assert planish.json(*tokenize(tmp_path, name, contents))["ids"] == ids


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("vocab.txt", "", "is empty"),
        ("merges.txt", "", "is empty"),
        ("merges.txt", "a b\n\na\tb\n", "line 3 of"),
        ("merges.txt", "b a\n", "needs the token 'ba'"),
        ("vocab.json", '["a"]', "object of tokens"),
        ("vocab.json", '{"a": "0"}', "must be a whole number"),
    ],
    ids=range(6),
)
def test_a_fault_names_its_file(planish, tmp_path, name, contents, cause):
    message = planish.error(*tokenize(tmp_path, name, contents))
    assert str(tmp_path / name) in message and cause in message


@pytest.mark.parametrize("key", ["add_bos_token", "add_eos_token"])
def test_gpt2_with_tokens_around_the_text_is_refused(planish, tmp_path, key):
    assert "no tokenizer.json" in planish.error(*tokenize(tmp_path, "tokenizer_config.json", json.dumps({key: True})))
