"""--backend ort gives what the CPU back end does, for any kind of model."""

import json

import numpy as np
import onnx
import pytest
from onnx_support import normal, run, save  # noqa: F401
from test_encoder_decoders import save_t5
from tiny_encoders import save_encoder
from tiny_models import random_ids, save_tiny_model

ORT = "--backend", "ort"
GAP = 1e-4  # f32 sums in another order, against the largest logit


@pytest.fixture(scope="module")
def tiny_onnx(planish, tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "tiny.onnx"
    planish("export", tiny_model, "-o", path)
    return path


@pytest.mark.parametrize(
    ("family", "settings"), [("gpt2", {}), ("gemma2", {"sliding_window": 9, "head_dim": 16}), ("mixtral", {})]
)
def test_language_models(planish, tmp_path, family, settings):
    model = save_tiny_model(tmp_path / "model", family, **settings)
    prompt = "one two one two one two"  # which speculation has to take back
    assert planish.greedy(model, prompt, 30, *ORT)["ids"] == planish.greedy(model, prompt, 30)["ids"]
    wanted = planish.logits(model, random_ids(2, 20))
    np.testing.assert_allclose(planish.logits(model, random_ids(2, 20), *ORT), wanted, 0, GAP * abs(wanted).max())


def test_eval_and_drafts(planish, tiny_model, tiny_onnx):
    scoring = "--limit", 2, "--context", 300, "--skip", 10
    wanted = planish.json("eval", tiny_model, *scoring)["results"][0]["perplexity"]
    ids = planish.greedy(tiny_model, "Hi", 20)["ids"]
    for model, backend in (tiny_model, "ort"), (tiny_onnx, "ort"), (tiny_onnx, "cpu"):
        found = planish.json("eval", model, *scoring, "--backend", backend)
        assert (found["backend"], found["results"][0]["perplexity"]) == (backend, pytest.approx(wanted, GAP))
        assert planish.greedy(model, "Hi", 20, "--backend", backend, "--draft", model)["ids"] == ids


def test_an_export_keeps_its_tokenizer_and_takes_tokens_alone(planish, tiny_model, tiny_onnx):
    chat = "-p", "Hi", "--chat"
    assert planish.json("tokenize", tiny_onnx, *chat) == planish.json("tokenize", tiny_model, *chat)
    wanted = planish.logits(tiny_model, random_ids(2, 9))
    np.testing.assert_allclose(planish.logits(tiny_onnx, random_ids(2, 9)), wanted, 0, GAP * abs(wanted).max())


def test_another_tools_decoder_generates_once_its_config_is_beside_it(planish, editable_model, tiny_onnx):
    model = onnx.load(tiny_onnx)
    del model.metadata_props[:]
    (editable_model / "onnx").mkdir()
    path = editable_model / "onnx/model.onnx"
    onnx.save(model, path)
    assert planish.greedy(path, "Hi", 9, *ORT)["ids"] == planish.greedy(editable_model, "Hi", 9)["ids"]
    (editable_model / "config.json").unlink()
    assert "not loaded as a language model" in planish.error("run", path, "-p", "Hi")


def test_longrope_stops_where_its_past_would_be_wrong(planish, tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 32, **factors}
    model = save_tiny_model(
        tmp_path / "m", "phi3", pad_token_id=0, original_max_position_embeddings=32, rope_parameters=rope
    )
    planish("export", model, "-o", tmp_path / "m.onnx")
    assert "holds 32" in planish.error("run", model, "-p", "a" * 40, "--raw", *ORT)
    assert "holds 32" in planish.error("run", tmp_path / "m.onnx", "-p", "a" * 40, "--raw")


def test_encoders_and_encoder_decoders(planish, tmp_path):
    save_encoder(tmp_path / "bert", "BertForMaskedLM")
    own, other = (planish.json("run", tmp_path / "bert", "-p", "a [MASK]", *flags)["findings"] for flags in ((), ORT))
    assert [each["score"] for each in other] == pytest.approx([each["score"] for each in own], GAP)
    save_t5(tmp_path / "t5")
    assert (
        planish.greedy(tmp_path / "t5", "Hello", 12, *ORT)["ids"] == planish.greedy(tmp_path / "t5", "Hello", 12)["ids"]
    )
    # Its attention is spelled out there, and would not see the earlier tokens.
    planish("export", tmp_path / "t5", "-o", tmp_path / "t5.onnx")
    assert "run --input" in planish.error("run", tmp_path / "t5.onnx", "-p", "Hello")


def test_a_file_runs_as_it_is(planish, run, save, tmp_path):  # noqa: F811
    model = save("g (float[n, 2, 2] x) => (float[m] y) { y = Unique(x) }")
    x = normal(3, 2, 2)
    assert "lacks the operator Unique" in run(model, {"x": x}, planish.error)
    run(model, {"x": x}, lambda *words: planish(*words, *ORT))
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], np.unique(x))
    assert "cannot run" in run(model, {"x": normal(3, 2)}, lambda *words: planish.error(*words, *ORT))


def test_external_data_stays_in_the_models_folder(planish, tiny_onnx, tmp_path):
    path = tmp_path / "inner/m.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load(tiny_onnx), path, save_as_external_data=True, location="weights")
    assert len(planish.greedy(path, "Hi", 2, *ORT)["ids"]) == 2
    (path.parent / "weights").rename(tmp_path / "private")
    (path.parent / "weights").symlink_to(tmp_path / "private")
    assert "outside the model's folder" in planish.error("run", path, "-p", "Hi", *ORT)


def test_what_it_cannot_do_is_refused(planish, tiny_model, tiny_onnx, tmp_path):
    message = planish.error("run", tiny_model, "-p", "Hi", *ORT, env={"PLANISH_ONNXRUNTIME": str(tmp_path / "none.so")})
    assert "none.so" in message and "pip install onnxruntime" in message
    assert "--backend cpu" in planish.error("run", tiny_model, "-p", "Hi", *ORT, "--profile", status=2)
    assert "--backend cpu" in planish.error("inspect", tiny_model, *ORT, "--ir", "program", status=2)
    model = onnx.load(tiny_onnx)
    next(each for each in model.metadata_props if each.key == "planish.facts").value = json.dumps({"context": "long"})
    onnx.save(model, tmp_path / "bad.onnx")
    assert "planish.facts is damaged" in planish.error("inspect", tmp_path / "bad.onnx")


def test_nothing_stays_in_the_cache(planish, tiny_model, tmp_path):
    planish("run", tiny_model, "-p", "Hi", "-n", 1, *ORT, env={"XDG_CACHE_HOME": str(tmp_path)})
    assert not list((tmp_path / "planish/scratch").iterdir())
