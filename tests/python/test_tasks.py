"""`run` and Model.predict read a model's outputs as transformers' pipelines do."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from framework_models import assert_close
from PIL import Image
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder
from tiny_encoders import POSITIONS, save_encoder
from tiny_models import edit_json

import planish

TAGS = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
TEXT = "Zoë  met 日 Jo, in Åre?"


@pytest.fixture
def command(request):
    return request.getfixturevalue("planish")


def pipeline(task, folder, **options):
    return transformers.pipeline(task, str(folder), device="cpu", **options)


def assert_same_findings(findings, expected, **fields):
    """`fields` gives the pipeline's name for each of ours. Scores are at most 1, and f32 logits are good to 1e-5."""
    assert expected
    assert [[found[ours] for ours in fields] for found in findings] == [
        [wanted[theirs] for theirs in fields.values()] for wanted in expected
    ]
    assert [found["score"] for found in findings] == pytest.approx([wanted["score"] for wanted in expected], abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"id2label": {index: f"class {index}" for index in range(12)}},
        {"num_labels": 4, "problem_type": "multi_label_classification"},
        {"num_labels": 1, "problem_type": "regression"},
        {"num_labels": 1},
    ],
    ids=["single", "multi", "regression", "one"],
)
def test_labels_of_a_pair_from_a_saved_file(command, tmp_path, settings):
    save_encoder(tmp_path, "BertForSequenceClassification", **settings)
    command("export", tmp_path, "-o", tmp_path / "saved.planish")
    expected = pipeline("text-classification", tmp_path)({"text": TEXT, "text_pair": "So."}, top_k=3)
    arguments = ["run", tmp_path / "saved.planish", "-p", TEXT, "--text-pair", "So.", "--top", 3]
    assert_same_findings(command.json(*arguments)["findings"], expected, label="label")
    assert command(*arguments).stdout.splitlines()[0] == f"{expected[0]['score']:.4f}  {expected[0]['label']}"


def test_a_classifier_refuses_the_flags_of_generation(command, tmp_path):
    save_encoder(tmp_path, "BertForSequenceClassification")
    assert "--top-k is only for" in command.error("run", tmp_path, "-p", TEXT, "--top-k", 1, status=2)


@pytest.mark.parametrize("old_key", [None, "sentence_transformers", "sbert_ce_default_activation_function"])
@pytest.mark.parametrize("activation", [torch.nn.Identity, torch.nn.Sigmoid, torch.nn.Tanh])
def test_the_activation_of_a_cross_encoder(command, tmp_path, activation, old_key):
    save_encoder(tmp_path / "base", "BertForSequenceClassification", num_labels=1)
    saved = str(tmp_path / ("base" if old_key else "saved"))
    if old_key:
        name = f"{activation.__module__}.{activation.__name__}"
        value = {"activation_fn": name} if old_key == "sentence_transformers" else name
        edit_json(tmp_path / "base/config.json", **{old_key: value})
    else:
        CrossEncoder(str(tmp_path / "base"), activation_fn=activation(), device="cpu").save(saved)
    arguments = ["run", saved, "-p", TEXT, "--text-pair", "So."]
    if activation is torch.nn.Tanh:
        assert (old_key or "activation_fn") in command.error(*arguments)
    else:
        expected = CrossEncoder(saved, device="cpu").predict((TEXT, "So."))
        assert command.json(*arguments)["findings"][0]["score"] == pytest.approx(expected, abs=1e-5)


def test_labels_in_json_lines_are_read_as_those_of_a_table(command, tmp_path):
    save_encoder(tmp_path, "BertForSequenceClassification")
    path = tmp_path / "data.jsonl"

    def eval_with(*labels):
        path.write_text("".join(json.dumps({"text": "a b", "label": label}) + "\n" for label in labels))
        return "eval", tmp_path, "--data", path

    assert command.json(*eval_with("1", True, "0"))["results"] == command.json(*eval_with(1, 1, 0))["results"]
    for wrong in "positive", None:
        assert f"line 2 of {path}" in command.error(*eval_with(1, wrong, 0))
        assert "labels are left out" in command(*eval_with(1, wrong, 0), "--reference", tmp_path).stderr


@pytest.mark.parametrize("seed", range(3))
def test_entities(command, tmp_path, seed):
    module = save_encoder(tmp_path, "BertForTokenClassification", id2label=TAGS)
    with torch.no_grad():  # so that all tags occur
        torch.manual_seed(seed)
        module.bert.embeddings.word_embeddings.weight.normal_(0, 3)
        module.classifier.weight.normal_(0, 0.2)
    module.save_pretrained(tmp_path)
    findings = command.json("run", tmp_path, "-p", TEXT)["findings"]
    expected = pipeline("token-classification", tmp_path, aggregation_strategy="first")(TEXT)
    assert_same_findings(findings, expected, label="entity_group", start="start", end="end")
    assert all(found["text"] == TEXT[found["start"] : found["end"]] for found in findings)


def test_every_word_of_a_long_text_is_tagged_once(tmp_path):
    save_encoder(tmp_path, "BertForTokenClassification", id2label={0: "B-X", 1: "B-Y"})
    words = [f"a{'bcd'[: index % 4]}" for index in range(3 * POSITIONS)]
    assert [found.text for found in planish.load(tmp_path).predict(" ".join(words)).findings] == words


@pytest.mark.parametrize("source", ["FacebookAI/roberta-base", "google/flan-t5-small"])
def test_words_are_found_through_other_tokenizers(tmp_path, source):
    save_encoder(tmp_path, "BertForTokenClassification", id2label={0: "B-X", 1: "S-Y"}, vocab_size=50_300)
    (tmp_path / "tokenizer_config.json").unlink()
    try:
        shutil.copy(huggingface_hub.hf_hub_download(source, "tokenizer.json"), tmp_path)
    except OSError as error:
        pytest.skip(f"{source} cannot be downloaded: {error}")
    findings = planish.load(tmp_path).predict("  Zoe\u0308 Müller,  of\nﬁnland 🌍 Ｘｙlophonist").findings
    assert [found.text for found in findings] == ["Zoe\u0308", "Müller", ",", "of", "ﬁnland", "🌍", "Ｘｙlophonist"]


def test_fillers_for_two_masks(command, tmp_path):
    save_encoder(tmp_path, "DistilBertForMaskedLM")
    text = "é [MASK] b[MASK]"
    findings = command.json("run", tmp_path, "-p", text)["findings"]
    first, second = pipeline("fill-mask", tmp_path)(text)
    assert_same_findings(findings, first + second, id="token", text="token_str")
    assert [(found["start"], found["end"]) for found in findings] == 5 * [(2, 8)] + 5 * [(10, 16)]
    assert "no [MASK]" in command.error("run", tmp_path, "-p", "a", status=2)


def test_answers(command, tmp_path):
    module = save_encoder(tmp_path, "BertForQuestionAnswering")
    passage = "a b c d e f g h"
    outputs = module(**transformers.AutoTokenizer.from_pretrained(tmp_path)("who?", passage, return_tensors="pt"))
    first, last = (logits[0, [0, *range(6, 14)]].softmax(0)[1:].tolist() for logits in outputs.values())
    expected = [
        {"text": passage[2 * a : 2 * b + 1], "score": first[a] * last[b]} for b in range(8) for a in range(b + 1)
    ]
    (tmp_path / "passage.txt").write_text(passage)
    findings = command.json("run", tmp_path, "-p", "who?", "--text-pair-file", tmp_path / "passage.txt")["findings"]
    assert_same_findings(findings, sorted(expected, key=lambda each: -each["score"])[:5], text="text")
    assert "--text-pair" in command.error("run", tmp_path, "-p", "who?", status=2)
    assert "Shorten the question" in command.error("run", tmp_path, "-p", "a " * POSITIONS, "--text-pair", passage)
    assert command.json("run", tmp_path, "-p", "who?", "--text-pair", " ")["findings"] == []


@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("ViTForImageClassification", transformers.ViTImageProcessor(size={"height": 32, "width": 32})),
        ("ResNetForImageClassification", transformers.ConvNextImageProcessor(size={"shortest_edge": 32})),
    ],
    ids=["vit", "resnet"],
)
def test_images_are_prepared_as_the_processor_does(command, tmp_path, name, processor):
    save_encoder(tmp_path, name, num_labels=9)
    random = np.random.default_rng(1)
    sizes = [(36, 39), (90, 57), (21, 30), (333, 500), (32, 32)]
    for index, size in enumerate(sizes):
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(tmp_path / f"{index}.png")
    assert "--preprocess" in command.error("run", tmp_path, "--image", tmp_path / "0.png", status=2)
    processor.save_pretrained(tmp_path)
    command("export", tmp_path, "-o", tmp_path / "saved.planish")
    reference = pipeline("image-classification", tmp_path)
    for image in tmp_path.glob("*.png"):
        findings = command.json("run", tmp_path / "saved.planish", "--image", image)["findings"]
        assert_same_findings(findings, reference(str(image)), label="label")
    features = planish.load(tmp_path, task="feature-extraction").predict(image=tmp_path / "0.png").embedding
    logits = reference.model(**processor(Image.open(tmp_path / "0.png"), return_tensors="pt")).logits
    assert_close(reference.model.classifier(torch.from_numpy(features)[None]), logits)
    assert "--image" in command.error("run", tmp_path, "-p", "a", status=2)


def test_pairs_are_scored_by_the_cosine_of_their_embeddings(command, tmp_path):
    module = save_encoder(tmp_path / "model", "BertModel")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    random = np.random.default_rng(1)
    pairs = [
        [" ".join(random.choice([*"abcdef"], size)) for size in sizes] for sizes in random.integers(1, 60, (30, 2))
    ]

    def embedding(text):
        return module(**tokenizer(text, truncation=True, max_length=POSITIONS, return_tensors="pt"))[0].mean(1)

    cosines = [torch.cosine_similarity(*map(embedding, pair)).item() for pair in pairs]
    scores = cosines + np.std(cosines) * random.normal(size=30)
    rows = [f"{first}\t{second}\t{score}\n" for (first, second), score in zip(pairs, scores, strict=True)]
    (tmp_path / "pairs.tsv").write_text("sentence1\tsentence2\tscore\n" + "".join(rows))
    expected = pytest.approx(spearmanr(cosines, scores).statistic, abs=1e-9)
    assert planish.evaluate(tmp_path / "model", tmp_path / "pairs.tsv").spearman == expected
    report = planish.quantize(tmp_path / "model", tmp_path / "out.planish", data=tmp_path / "pairs.tsv")
    assert report.source_spearman == expected
    assert report.spearman == pytest.approx(planish.evaluate(report.output, tmp_path / "pairs.tsv").spearman)
    result = command.json("run", tmp_path / "model", "-p", pairs[0][0], "--text-pair", pairs[0][1])
    assert_same_findings(result["findings"], [{"score": cosines[0]}])
    assert_close(torch.tensor(result["embedding"]), embedding(pairs[0][0])[0])


def test_a_language_model_takes_no_image(command, tiny_model):
    assert "no task" in command.error("run", tiny_model, "--image", "cat.jpg")
