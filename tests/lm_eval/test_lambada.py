"""lm-eval's completions client against its own transformers back end."""

import lm_eval
import pytest
from serve_support import serving

MODEL = "openai-community/gpt2"


def scores_of(data_dir, kind, settings):
    task = {
        "task": "lambada",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data_dir / "lambada/test.jsonl")}},
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": lambda passage: passage["text"].rpartition(" ")[0],
        "doc_to_target": lambda passage: " " + passage["text"].rpartition(" ")[2],
        "metric_list": [
            {"metric": name, "aggregation": aggregation, "higher_is_better": name == "acc"}
            for name, aggregation in (("acc", "mean"), ("perplexity", "perplexity"))
        ],
    }
    results = lm_eval.simple_evaluate(kind, settings, [task], device="cpu", bootstrap_iters=0)["results"]["lambada"]
    return results["acc,none"], results["perplexity,none"]


def test_lambada_scores_as_in_transformers(planish, data_dir):
    expected = scores_of(data_dir, "hf", {"pretrained": MODEL})
    with serving(planish, MODEL) as server:
        settings = {"model": MODEL, "base_url": server.facts["url"] + "/v1/completions", "num_concurrent": 4}
        accuracy, perplexity = scores_of(data_dir, "local-completions", settings)
    print(f"accuracy and perplexity: {accuracy, perplexity}, and {expected} in transformers")
    assert expected[0] > 0.25 and accuracy == pytest.approx(expected[0], abs=0.01)
    assert perplexity == pytest.approx(expected[1], rel=0.001)
