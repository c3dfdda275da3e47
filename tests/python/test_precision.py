"""The flags that give up precision or unwanted results for speed."""

import numpy as np
import pytest
from tiny_encoders import save_encoder, token_inputs

import planish as package

IDS = np.arange(3, 83).reshape(2, 40)


def test_a_narrower_cache_costs_more(planish, tiny_model):
    exact = planish.logits(tiny_model, IDS)
    errors = [
        np.linalg.norm(planish.logits(tiny_model, IDS, "--kv-cache", kind) - exact) / np.linalg.norm(exact)
        for kind in ("f32", "f16", "int8")
    ]
    # Their steps are 2^-10 and 2^-7 of a head's largest number.
    assert 0 == errors[0] < errors[1] < errors[2] < 2**-5


def test_generating_reads_the_cache_that_a_whole_pass_would_make(planish, tiny_model):
    result = planish.greedy(tiny_model, "one two three", 80, "--kv-cache", "int8", "--ignore-eos")
    start = len(result["prompt_ids"]) - 1
    logits = planish.logits(tiny_model, [result["prompt_ids"] + result["ids"]], "--kv-cache", "int8")[0, start:-1]
    assert logits.argmax(-1).tolist() == result["ids"]


def test_eval_keeps_the_reference_exact(planish, tiny_model):
    scores = planish.json("eval", tiny_model, "--reference", tiny_model, "--kv-cache", "int8", "--limit", 2)
    assert 0 < scores["results"][0]["kl"] < 1e-2


def test_python_takes_the_cache_type(planish, tiny_model):
    logits = package.load(tiny_model, kv_cache="int8").run(input_ids=IDS)["logits"]
    np.testing.assert_array_equal(logits, planish.logits(tiny_model, IDS, "--kv-cache", "int8"))


@pytest.mark.parametrize(("flag", "choices"), [("--kv-cache", "f32, f16 or int8"), ("--activations", "float or int8")])
def test_an_unknown_type_lists_the_choices(planish, tiny_model, flag, choices):
    assert choices in planish.error("run", tiny_model, "-p", "Hi", flag, "int4", status=2)


def test_a_flag_that_does_not_apply_says_so(planish, tiny_model, tiny_file):
    for model, kind in ((tiny_model, "int8"), (tiny_file, "float")):
        assert (
            "--activations does not apply" in planish("run", model, "-p", "Hi", "-n", 1, "--activations", kind).stderr
        )


@pytest.mark.parametrize(
    "name", ["BertForTokenClassification", "DistilBertForSequenceClassification", "RobertaForMaskedLM"]
)
@pytest.mark.parametrize("form", ["checkpoint", "onnx", "int8"])
def test_skipping_padding_leaves_other_tokens_alone(tmp_path, capfd, name, form):
    save_encoder(tmp_path, name)
    source = {"checkpoint": tmp_path, "onnx": tmp_path / "model.onnx", "int8": tmp_path / "model.planish"}[form]
    if form == "onnx":
        package.load(tmp_path).save(source)
    if form == "int8":
        package.quantize(tmp_path, source)
    whole = package.load(source)
    inputs = {key: value.numpy() for key, value in token_inputs(whole).items()}
    kept = inputs["attention_mask"] != 0
    assert not kept.all()
    expected = whole.run(inputs)["logits"]
    logits = package.load(source, skip_padding=True).run(inputs)["logits"]
    assert "none is skipped" not in capfd.readouterr().err
    if logits.ndim == 3:
        expected = expected * kept[..., None]
    np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_a_model_without_a_mask_is_run_whole(planish, tiny_model, capfd):
    logits = package.load(tiny_model, skip_padding=True).run(input_ids=IDS)["logits"]
    assert "none is skipped" in capfd.readouterr().err
    np.testing.assert_array_equal(logits, planish.logits(tiny_model, IDS))
