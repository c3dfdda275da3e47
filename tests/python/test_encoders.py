"""The native encoders of text and images give transformers' outputs, in planish and from their ONNX export."""

import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from framework_models import assert_close
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from tiny_encoders import POSITIONS, assert_runs_and_exports, randomized, save_encoder, token_inputs
from tiny_models import edit_json, edit_weights

import planish

HEADS = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM"]
WITHOUT_PACKAGE = {"PLANISH_PYTHON": "", "PATH": ""}


@pytest.fixture
def command(request):
    return request.getfixturevalue("planish")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((family + head, {}) for family in ["Bert", "Roberta", "DistilBert"] for head in HEADS),
        ("XLMRobertaForMaskedLM", {}),
        ("XLMRobertaForSequenceClassification", {"num_labels": 1}),
        ("BertForMaskedLM", {"tie_word_embeddings": False, "hidden_act": "gelu_new"}),
        ("DistilBertForMaskedLM", {"tie_word_embeddings": False, "sinusoidal_pos_embds": True, "activation": "relu"}),
    ],
    ids=str,
)
def test_text_encoders(tmp_path, capfd, name, settings):
    module = save_encoder(tmp_path, name, **settings)
    model = planish.load(tmp_path)
    assert "warning" not in capfd.readouterr().err
    inputs = token_inputs(model)
    assert_runs_and_exports(model, inputs, module(**inputs), tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViTModel", {"image_size": [32, 44], "patch_size": [16, 8], "qkv_bias": False, "pooler_output_size": 5}),
        ("ViTForImageClassification", {"num_labels": 7}),
        ("ResNetModel", {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "silu"}),
        ("ResNetForImageClassification", {"num_labels": 7}),
        ("ResNetForImageClassification", {"downsample_in_bottleneck": True}),
    ],
    ids=str,
)
def test_image_encoders(tmp_path, name, settings):
    module = save_encoder(tmp_path, name, **settings)
    size = settings.get("image_size", [32, 32]) if "ViT" in name else [45, 38]
    inputs = {"pixel_values": torch.randn(3, 3, *size)}
    assert_runs_and_exports(planish.load(tmp_path), inputs, module(**inputs), tmp_path)


@pytest.mark.parametrize("name", ["ResNetForImageClassification", "ViTForImageClassification"])
def test_a_dry_run_times_samples_without_the_weights(command, tmp_path, name):
    save_encoder(tmp_path, name, num_labels=7)
    np.savez(tmp_path / "data.npz", pixel_values=np.ones((2, 3, 32, 32), np.float32))
    flags = [
        "--data",
        tmp_path / "data.npz",
        "--preprocess",
        "size=32,fit=stretch,scale=1/255,mean=0,std=1,layout=nchw",
    ]
    assert command.json("quantize", tmp_path, "--dry-run", *flags)["seconds"] > 0


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet26", marks=pytest.mark.full)])
def test_timms_resnets(command, tmp_path, name):
    module = randomized(timm.create_model(name, num_classes=3))
    timm.models.save_for_hf(module, tmp_path, {"label_names": ["x", "y", "z"]}, safe_serialization=True)
    assert command.json("inspect", tmp_path, env=WITHOUT_PACKAGE)["labels"] == ["x", "y", "z"]
    x = torch.randn(2, 3, 64, 70)
    assert_close(planish.load(tmp_path).run(x)["logits"], module(x))


def test_a_timm_resnet_with_another_pooling_is_not_run_as_the_usual_one(command, tmp_path):
    arguments = {"num_classes": 3, "global_pool": "max"}
    timm.models.save_for_hf(timm.create_model("resnet18", **arguments), tmp_path, {}, arguments, True)
    edit_json(tmp_path / "config.json", drop=["global_pool"])  # timm builds the model from model_args alone
    assert '"resnet18" model' in command.error("inspect", tmp_path, env=WITHOUT_PACKAGE)


@pytest.mark.parametrize("name", ["RobertaForMaskedLM", "ViTForImageClassification", "ResNetForImageClassification"])
def test_half_precision_weights_under_their_names_in_memory(command, tmp_path, name):
    module = save_encoder(tmp_path, name).bfloat16()
    edit_weights(tmp_path, lambda _: {key: tensor.clone() for key, tensor in module.state_dict().items()})
    model = planish.load(tmp_path)
    inputs = token_inputs(model) if "Roberta" in name else {"pixel_values": torch.randn(2, 3, 32, 32)}
    assert_runs_and_exports(model, inputs, module.float()(**inputs), tmp_path)
    estimate = command("quantize", tmp_path, "--dry-run")
    assert "Would write" in estimate.stdout and "warning" not in estimate.stderr


def test_the_mask_and_the_types_may_be_left_out(tmp_path):
    module = save_encoder(tmp_path, "BertModel")
    model, ids = planish.load(tmp_path), torch.arange(POSITIONS + 1)[None]
    assert_close(model.run(ids[:, 1:])["pooler_output"], module(ids[:, 1:]).pooler_output)
    with pytest.raises(planish.Error, match=f"too long.* takes {POSITIONS}"):
        model.run(ids)


def test_a_task_picks_the_head_and_an_untrained_one_is_named(command, tmp_path):
    module = save_encoder(tmp_path, "BertForSequenceClassification")
    model = planish.load(tmp_path, task="feature-extraction")
    inputs = token_inputs(model)
    assert_close(model.run(inputs)["last_hidden_state"], module.bert(**inputs).last_hidden_state)
    assert "untrained" not in command("inspect", tmp_path, "--task", "text-classification").stderr
    # The checkpoint's classifier has the name and the shape of one for tokens.
    for task, absent in [("token-classification", "classifier.weight"), ("fill-mask", "cls.predictions.bias")]:
        message = command("export", tmp_path, "--task", task, "-o", tmp_path / "out.planish").stderr
        assert "untrained" in message and absent in message
        assert "untrained" in command("run", tmp_path / "out.planish", "-p", "a [MASK]").stderr
    assert "only the head for fill-mask" in command.error(
        "inspect", tmp_path / "out.planish", "--task", "question-answering", status=2
    )
    assert "token-classification" in command.error("inspect", tmp_path, "--task", "translation", status=2)
    edit_weights(tmp_path, lambda tensors: tensors.pop("classifier.weight"))
    assert "lacks tensors" in command.error("inspect", tmp_path)


@pytest.mark.parametrize("family", ["Bert", "Roberta", "DistilBert"])
def test_an_adapter_brings_a_classifier_to_a_pretrained_base(tmp_path, capfd, family):
    save_encoder(tmp_path / "base", "BertForPreTraining" if family == "Bert" else f"{family}ForMaskedLM")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)
    targets = ["q_lin" if family == "DistilBert" else "query"]
    module = peft.get_peft_model(
        base, peft.LoraConfig(task_type="SEQ_CLS", target_modules=targets, init_lora_weights=False)
    )
    module.eval().save_pretrained(tmp_path / "adapter")
    model = planish.load(tmp_path / "adapter")
    assert "untrained" not in capfd.readouterr().err
    inputs = token_inputs(model)
    assert_close(model.run(inputs)["logits"], module(**inputs).logits)


def test_another_class_goes_to_the_converter_unless_a_task_is_given(command, tmp_path):
    module = save_encoder(tmp_path, "BertForPreTraining")
    assert "pip install" in command.error("inspect", tmp_path, env=WITHOUT_PACKAGE | {"XDG_CACHE_HOME": str(tmp_path)})
    model = planish.load(tmp_path, task="fill-mask")
    inputs = token_inputs(model)
    assert_close(model.run(inputs)["logits"], module(**inputs).prediction_logits)


@pytest.mark.parametrize(
    ("key", "value"),
    [("position_embedding_type", "relative_key"), ("pruned_heads", {"0": [1]}), ("num_attention_heads", 5)],
)
def test_settings_that_change_the_maths_are_refused_by_name(command, tmp_path, key, value):
    save_encoder(tmp_path, "BertModel")
    edit_json(tmp_path / "config.json", **{key: value})
    assert key in command.error("inspect", tmp_path)


def save_sentence_model(folder, *modules, **options):
    save_encoder(folder / "encoder", "BertModel")
    encoder = Transformer(str(folder / "encoder"), max_seq_length=12)
    SentenceTransformer(modules=[encoder, *modules], device="cpu", **options).save(str(folder), create_model_card=False)


def test_every_pooling_with_dense_layers(tmp_path):
    modes = ("lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean")
    dense = [Dense(6 * 32, 100, activation_function=torch.nn.GELU()), Dense(100, 50, bias=False)]
    save_sentence_model(tmp_path, Pooling(32, modes), *dense, Normalize())
    model, reference = planish.load(tmp_path), SentenceTransformer(str(tmp_path), device="cpu").eval()
    inputs = token_inputs(model)
    expected = {
        **reference[0].auto_model(**inputs),
        "sentence_embedding": reference(dict(inputs))["sentence_embedding"],
    }
    assert_runs_and_exports(model, inputs, expected, tmp_path)
    edit_json(tmp_path / "2_Dense/config.json", activation_function="mine.Odd")
    with pytest.raises(planish.Error, match="activation_function"):
        planish.load(tmp_path)


def test_an_older_sentence_model_with_a_prompt_and_a_limit(tmp_path, capfd):
    save_sentence_model(tmp_path, Pooling(32), prompts={"query": "q, "}, default_prompt_name="query")
    older = {"word_embedding_dimension": 32, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    edit_json(tmp_path / "1_Pooling/config.json", drop=["pooling_mode", "embedding_dimension"], **older)
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 14, "do_lower_case": true}')
    edit_json(tmp_path / "tokenizer_config.json", do_lower_case=False)
    transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    planish.load(tmp_path).save(tmp_path / "saved.planish")
    model, reference = planish.load(tmp_path / "saved.planish"), SentenceTransformer(str(tmp_path), device="cpu")
    for text in "A cat.", "The words that go on past the limit.":
        assert_close(model.predict(text).embedding, reference.encode(text))
        assert ("left out" in capfd.readouterr().err) == (len(text) > 14)


def test_a_step_may_not_lie_outside_the_folder(command, tmp_path):
    save_sentence_model(tmp_path / "model", Pooling(32))
    (tmp_path / "model/1_Pooling").rename(tmp_path / "1_Pooling")
    listing = tmp_path / "model/modules.json"
    listing.write_text(listing.read_text().replace('"1_Pooling"', '"../1_Pooling"'))
    assert "path" in command.error("inspect", tmp_path / "model")
