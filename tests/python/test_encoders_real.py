"""Published encoders by their Hugging Face names, beside transformers, and what int8 costs them."""

import json
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
import transformers
from framework_models import assert_close
from PIL import Image
from sentence_transformers import SentenceTransformer
from tiny_encoders import assert_runs_and_exports

import planish

# Dozens of layers of f32 sums of up to 4,608 terms, each taken in another order than PyTorch's.
DEEP = 1e-4
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
NER = "dslim/bert-base-NER"
MASKED = ["google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"]
VISION = ["google/vit-base-patch16-224", "microsoft/resnet-50"]
PASSAGE = "Ada Lovelace, who was born in London in 1815, wrote to Zoë Müller of the Royal Society about her engine."

full = pytest.mark.full


@pytest.fixture
def command(request):
    return request.getfixturevalue("planish")


def published(name):
    try:
        return json.loads(Path(huggingface_hub.hf_hub_download(name, "config.json")).read_text())
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def load_both(name):
    kind = getattr(transformers, published(name)["architectures"][0])
    return planish.load(name), kind.from_pretrained(name).requires_grad_(False)


def assert_few_fallbacks(command, folder, *arguments):
    command("run", *arguments, "--profile", folder / "profile.json")
    slow = {each["name"] for each in json.loads((folder / "profile.json").read_text())["operators"] if each["fallback"]}
    # RoBERTa counts positions with it, which takes one addition a token.
    assert slow <= {"Accumulate"}


def test_minilm_embeds_as_sentence_transformers_does():
    published(MINILM)
    model, reference = planish.load(MINILM), SentenceTransformer(MINILM, device="cpu")
    for text in PASSAGE, PASSAGE * 20:
        assert_close(model.predict(text).embedding, reference.encode(text), DEEP)


@full
@pytest.mark.parametrize("name", [*MASKED, SST2, SQUAD, NER, MINILM])
def test_text_encoders(command, tmp_path, name):
    model, module = load_both(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = PASSAGE.replace("London", tokenizer.mask_token) + " 日本語"
    assert command.json("tokenize", name, "-p", text)["ids"] == tokenizer(text).input_ids
    tokens = tokenizer([text, "Hello."], ["Who?", "A second text."], padding=True, return_tensors="pt")
    inputs = {port.name: tokens[port.name] for port in model.inputs}
    expected = dict(module(**inputs))
    if name == MINILM:
        expected["sentence_embedding"] = SentenceTransformer(name, device="cpu").eval()(dict(inputs))[
            "sentence_embedding"
        ]
    assert_runs_and_exports(model, inputs, expected, tmp_path, DEEP)
    assert_few_fallbacks(command, tmp_path, name, "-p", text, *["--text-pair", PASSAGE] * (name == SQUAD))

    findings = model.predict(
        *(["Where was Ada born?", "Nothing happened. " * 200 + PASSAGE] if name == SQUAD else [text])
    ).findings
    if name in MASKED:
        wanted = transformers.pipeline("fill-mask", module, tokenizer=tokenizer, device="cpu")(text)
        assert [(found.id, found.text) for found in findings] == [(each["token"], each["token_str"]) for each in wanted]
    elif name == NER:
        wanted = transformers.pipeline("ner", module, tokenizer=tokenizer, device="cpu", aggregation_strategy="first")(
            text
        )
        assert [(found.label, found.start, found.end) for found in findings] == [
            (each["entity_group"], each["start"], each["end"]) for each in wanted
        ]
    elif name == SQUAD:
        assert findings[0].text == "London"


@full
@pytest.mark.parametrize("name", VISION)
def test_image_encoders(command, data_dir, tmp_path, name):
    model, module = load_both(name)
    files = [data_dir / f"imagenet/{index:04}.jpg" for index in (3, 281, 700)]
    inputs = dict(transformers.AutoImageProcessor.from_pretrained(name)([*map(Image.open, files)], return_tensors="pt"))
    expected = module(**inputs)
    assert_runs_and_exports(model, inputs, expected, tmp_path, DEEP)
    for file, logits in zip(files, expected.logits, strict=True):
        findings = model.predict(image=file).findings
        assert [found.label for found in findings] == [module.config.id2label[i] for i in logits.topk(5)[1].tolist()]
        assert_close(torch.tensor([found.score for found in findings]), logits.softmax(0).topk(5)[0], DEEP)
    assert_few_fallbacks(command, tmp_path, name, "--image", files[0])


@full
def test_timms_resnet(data_dir):
    published("timm/resnet18.a1_in1k")
    model, module = planish.load("timm/resnet18.a1_in1k"), timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    x = torch.randn(3, 3, 288, 200)
    assert_close(model.run(pixel_values=x)["logits"], module(x), DEEP)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    for file in sorted(data_dir.glob("imagenet/*.jpg"))[:4]:
        scores = torch.tensor([found.score for found in model.predict(image=file).findings])
        assert_close(scores, module(prepare(Image.open(file))[None])[0].softmax(0).topk(5)[0], DEEP)


@full
@pytest.mark.parametrize(
    ("name", "data", "figure", "least"),
    [
        (SST2, "sst2/dev.tsv", "accuracy", 0.9),
        (MINILM, "stsb/test.tsv", "spearman", 0.8),
        *((name, "imagenet", "accuracy", 0.75) for name in VISION),
    ],
)
def test_int8_is_within_a_point_of_float(command, data_dir, tmp_path, name, data, figure, least):
    published(name)
    flags = ["--data", data_dir / data, "--effort", "thorough"]  # which only judge it, on all samples
    report = command.json("quantize", name, "-o", tmp_path / "out.planish", *flags)
    print(name, {key: report[key] for key in (f"source_{figure}", figure, "top1_agreement", "count", "types")})
    assert report["types"]["int8"] > 0.99
    assert report[f"source_{figure}"] > least and report[f"source_{figure}"] - report[figure] <= 0.01
