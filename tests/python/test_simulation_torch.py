"""planish.torch, with planish and ONNX Runtime to run what it exports."""

import copy
import json
import pickle

import digits
import numpy as np
import onnx
import pytest
import torch
from digits import accuracy, error, module_logits, runtime_logits
from torch import nn

import planish
import planish.onnx
import planish.torch as quant

pytestmark = pytest.mark.filterwarnings("ignore")
BATCHES = [torch.tensor(batch["x"]) for batch in digits.CALIB]
EXAMPLE = BATCHES[0][:2]


def run_all(model):
    for batch in BATCHES:
        model(batch)


def folded():
    model = digits.network()
    quant.fold_all_batch_norms(model, EXAMPLE.shape)
    return model


def calibrated(model, **settings):
    sim = quant.QuantizationSimModel(model, EXAMPLE, **settings)
    sim.compute_encodings(run_all)
    return sim


def test_quantizers_belong_to_modules_and_the_source_is_left_alone():
    model = digits.network()
    sim = calibrated(model)
    assert not hasattr(model.relu, "output_quantizers") and isinstance(sim.model.stem[0], nn.Conv2d)
    names = {name.removesuffix("_quantizers.0") for name, _ in sim.named_quantizers() if "param" not in name}
    assert names == {
        "stem.0.input",
        *(f"{name}.output" for name in ("stem.2", "branch.1", "branch.3", "relu", "head.2", "head.3")),
    }
    assert sim.model.stem[0].param_quantizers["weight"].shape == (16, 1, 1, 1)
    assert 1e-3 < error(module_logits(sim.model), module_logits(model)) < 0.03
    assert np.array_equal(module_logits(pickle.loads(pickle.dumps(sim.model))), module_logits(sim.model))
    sim.exclude_layers_from_quantization([sim.model])
    assert np.array_equal(module_logits(sim.model), module_logits(model))


def test_gradients_are_those_of_a_learned_step():
    quantizer = quant.QuantizeDequantize((), 3, symmetric=True)
    quantizer.set_range(-4, 3)
    x = torch.tensor([0.3, 2.6, 9.0], requires_grad=True)
    quantizer(x).sum().backward()
    assert x.grad.tolist() == [1, 1, 0]
    assert 7 * quantizer.max.grad.item() == pytest.approx(-0.3 + 0.4 + 3)


def test_huge_inputs_saturate():
    quantizer = quant.QuantizeDequantize((), 3, symmetric=True)
    quantizer.set_range(-2, 1.5)
    y = quantizer(torch.tensor([torch.finfo().min, -torch.inf, torch.inf]))
    y.sum().backward()
    assert y.tolist() == [-2, -2, 1.5] and 7 * quantizer.max.grad.item() == pytest.approx(-4 - 4 + 3)


@pytest.mark.parametrize("learns_ranges", [True, False])
def test_training_recovers_three_bits_and_planish_has_the_same_integers(tmp_path, learns_ranges):
    model = folded()
    sim = calibrated(model, default_param_bw=3, default_output_bw=3)
    sim.model.head[3].output_quantizers[0].bitwidth = 8  # ties among the logits are not what is measured
    exact, before = accuracy(module_logits(model)), accuracy(module_logits(sim.model))
    ranges = [parameter.requires_grad_(learns_ranges).clone() for parameter in sim.quantizer_parameters()]
    digits.train(sim.model, 200, 2e-3)
    trained = module_logits(sim.model)
    print(f"accuracy {exact:.3f} in float, {before:.3f} rounded and {accuracy(trained):.3f} trained")
    assert exact - before > 0.02 and accuracy(trained) - before > (exact - before) / 2
    assert all(map(torch.equal, ranges, sim.quantizer_parameters())) != learns_ranges

    quant.onnx.export(sim, EXAMPLE, tmp_path / "m.onnx")
    layer = sim.model.head[1]
    quantizer = layer.param_quantizers["weight"]
    (codes,) = (each for each in onnx.load(tmp_path / "m.onnx").graph.initializer if each.name == "head.1.weight")
    assert np.array_equal(
        onnx.numpy_helper.to_array(codes).astype(np.float32),
        (quantizer(layer.weight) / quantizer.get_scale()).round().detach(),
    )


@pytest.mark.parametrize(
    "make", [digits.network, folded, lambda: quant.prepare_model(folded())], ids=["norms", "folded", "prepared"]
)
def test_every_export_gives_what_the_module_does(tmp_path, make):
    sim = calibrated(make())
    own = module_logits(sim.model)
    harm = error(own, module_logits(make()))
    quant.onnx.export(sim.model, EXAMPLE, tmp_path / "m.planish")
    quant.onnx.export(sim.model, EXAMPLE, tmp_path / "qdq.onnx", input_names=["x"], dynamo=False)
    sim.export(tmp_path, "m", EXAMPLE)
    ours = next(iter(planish.load(tmp_path / "m.planish").run(digits.JUDGED).values()))
    assert error(ours, own) < 0.6 * harm and (ours.argmax(1) == own.argmax(1)).mean() > 0.99
    assert error(runtime_logits(onnx.load(tmp_path / "qdq.onnx")), ours) < 0.3 * harm
    assert (
        error(runtime_logits(planish.onnx.encodings_to_onnx_qdq(tmp_path / "m.onnx", tmp_path / "m.encodings")), ours)
        < 0.3 * harm
    )
    again = quant.QuantizationSimModel(make(), EXAMPLE)
    again.load_encodings(tmp_path / "m.encodings")
    assert error(module_logits(again.model), own) < 0.1 * harm


@pytest.mark.parametrize("is_lpbq", [False, True])
def test_blocks(tmp_path, is_lpbq):
    sim = quant.QuantizationSimModel(folded(), EXAMPLE, default_output_bw=16)
    for layer, shape in (sim.model.head[1], (32, 8)), (sim.model.branch[0], (32, 2, 1, 1)):
        layer.param_quantizers["weight"] = (
            quant.GroupedBlockQuantizeDequantize(shape, 4, True, 8)
            if is_lpbq
            else quant.QuantizeDequantize(shape, 4, False)
        )
    sim.compute_encodings(run_all)
    sim.export(tmp_path, "m", EXAMPLE)
    kinds = [entry["enc_type"] for entry in json.loads((tmp_path / "m.encodings").read_text())["param_encodings"]]
    assert kinds.count("LPBQ" if is_lpbq else "PER_BLOCK") == 2
    quant.onnx.export(sim, EXAMPLE, tmp_path / "qdq.onnx")
    assert error(runtime_logits(onnx.load(tmp_path / "qdq.onnx")), module_logits(sim.model)) < 1e-3


@pytest.mark.parametrize(
    "method",
    [
        lambda sim: quant.apply_seq_mse(sim, [(batch, None) for batch in BATCHES]),
        lambda sim: quant.apply_gptq(sim, digits.CALIB, lambda model, batch: model(torch.tensor(batch["x"]))),
        lambda sim: quant.apply_adaround(sim, BATCHES, num_iterations=100),
        lambda sim: quant.apply_omniquant(sim, BATCHES, num_iterations=100),
        lambda sim: quant.apply_bias_correction(sim, BATCHES),
    ],
    ids=["seqmse", "gptq", "adaround", "omniquant", "bias-correction"],
)
@pytest.mark.parametrize("make", [digits.network, folded], ids=["norms", "folded"])
def test_methods_come_back_to_the_module(method, make):
    exact = module_logits(make())
    sim = calibrated(make(), default_param_bw=3)
    before = error(module_logits(sim.model), exact)
    method(sim)
    sim.compute_encodings(run_all)
    assert error(module_logits(sim.model), exact) < 0.85 * before


def test_adaround_as_a_class(tmp_path):
    model = folded()
    parameters = quant.AdaroundParameters(BATCHES, num_batches=4, default_num_iterations=100)
    rounded = quant.Adaround.apply_adaround(model, EXAMPLE, parameters, tmp_path, "ada", default_param_bw=3)
    sim = quant.QuantizationSimModel(rounded, EXAMPLE, default_param_bw=3)
    sim.set_and_freeze_param_encodings(tmp_path / "ada.encodings")
    sim.compute_encodings(run_all)
    plain = module_logits(calibrated(model, default_param_bw=3).model)
    assert error(module_logits(sim.model), module_logits(model)) < 0.6 * error(plain, module_logits(model))


def test_equalizing_a_module():
    model = digits.network()
    exact = module_logits(model)
    quant.equalize_model(model, dummy_input=EXAMPLE)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    assert error(module_logits(model), exact) < 1e-5
    assert torch.allclose(model.branch[0].weight.abs().amax((1, 2, 3)), model.branch[2].weight.abs().amax((0, 2, 3)))


class NormWithRelu(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


class ConvWithRelu(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize("change", [quant.fold_all_batch_norms, quant.equalize_model])
@pytest.mark.parametrize("case", ["two names", "two calls", "dropout", "own norm", "own product"])
def test_folding_and_equalizing_keep_the_results_of_unusual_modules(change, case):
    torch.manual_seed(0)
    conv = (ConvWithRelu if case == "own product" else nn.Conv2d)(4, 4, 1)
    norm = (NormWithRelu if case == "own norm" else nn.BatchNorm2d)(4)
    norm.running_var.uniform_(2, 4)
    first = nn.Sequential(conv, nn.Dropout() if case == "dropout" else nn.Identity())
    model = nn.Sequential(first, norm, nn.ReLU(), nn.Conv2d(4, 4, 1), *[norm] * (case == "two calls")).eval()
    if case == "two names":
        first[1].add_module("unused", norm)
    x = torch.randn(2, 4, 3, 3)
    exact = model(x)
    change(model, dummy_input=x)
    assert torch.allclose(model(x), exact, atol=1e-5)


def test_batch_norms_are_estimated_again_and_folded_into_the_scales():
    model = digits.network()
    model.stem[1].weight.data[::2] *= -1
    digits.train(model, 100, 2e-3)
    sim = calibrated(model, default_param_bw=3, default_output_bw=16)
    with pytest.warns(match="stem.1 has negative factors"):
        quant.fold_all_batch_norms_to_scale(copy.deepcopy(sim))
    sim.model.stem[0].param_quantizers["weight"].strict = True
    sim.compute_encodings(run_all)
    before = error(module_logits(sim.model), module_logits(model))
    quant.reestimate_bn_stats(sim.model, BATCHES)
    estimated = module_logits(sim.model)
    after = error(estimated, module_logits(model))
    print(f"relative error {before:.2f} before and {after:.2f} after")
    assert after < 0.9 * before

    def codes():
        layer = sim.model.branch[2]
        return (layer.param_quantizers["weight"](layer.weight) / layer.param_quantizers["weight"].get_scale()).round()

    kept = codes()
    assert len(quant.fold_all_batch_norms_to_scale(sim)) == 2
    assert torch.equal(codes(), kept) and error(module_logits(sim.model), estimated) < 1e-3


def test_mixed_precision_with_a_metric_on_the_module():
    model = folded()
    exact = module_logits(model)
    sim = quant.QuantizationSimModel(model, EXAMPLE)

    def score(module):
        return -error(module_logits(module), exact)

    allowed = -score(calibrated(model, default_param_bw=4).model) / 2
    quant.choose_mixed_precision(
        sim, EXAMPLE, [("int8", "int8"), ("int8", "int4")], score, score, allowed, None, True, run_all
    )
    assert {
        module.param_quantizers["weight"].bitwidth for module in sim.qmodules() if "weight" in module.param_quantizers
    } == {4, 8}
    assert score(sim.model) >= -allowed


def test_bad_data_is_refused_by_name():
    sim = quant.QuantizationSimModel(folded(), EXAMPLE)
    with pytest.raises(planish.Error, match="input of stem.0: it has no range yet"):
        sim.model(EXAMPLE)
    with pytest.raises(planish.Error, match="input of stem.0: it is NaN"):
        sim.compute_encodings(lambda model: model(EXAMPLE * torch.nan))
    for callback in lambda model: None, lambda model: model.stem(EXAMPLE[:0]):
        with pytest.raises(planish.UsageError, match="not run, or its batches were empty"):
            sim.compute_encodings(callback)


def test_a_transformer_with_keyword_inputs(tiny_model, tmp_path):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model, attn_implementation="eager").eval()
    model.config.use_cache = False
    batches = [
        {"input_ids": torch.randint(200, (2, 12 + index), generator=torch.manual_seed(index))} for index in range(9)
    ]
    feed = batches.pop()
    exact = model(**feed).logits.detach().numpy()
    rotated = copy.deepcopy(model)
    rotated.lm_head.weight = nn.Parameter(rotated.lm_head.weight.clone())
    quant.apply_spinquant(rotated, feed)
    assert error(rotated(**feed).logits.detach().numpy(), exact) < 1e-4
    assert not torch.allclose(rotated.lm_head.weight, model.lm_head.weight, atol=1e-3)

    sim = quant.QuantizationSimModel(model, feed, default_param_bw=4, config_file="products", default_output_bw=16)
    errors = []
    for method in lambda: None, lambda: quant.apply_gptq(sim, batches):
        method()
        sim.compute_encodings(lambda module: [module(**batch) for batch in batches])
        errors.append(
            error(sim.model(**batches[0]).logits.detach().numpy(), model(**batches[0]).logits.detach().numpy())
        )
    assert errors[1] < 0.9 * errors[0]


def test_a_transformer_layer_is_rounded_without_gradients_too(tmp_path):
    torch.manual_seed(0)
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(4, 6, 16)
    sim = quant.QuantizationSimModel(layer, x, default_param_bw=3, default_output_bw=16)
    sim.compute_encodings(lambda model: model(x))
    with torch.no_grad():
        own, exact = sim.model(x).numpy(), layer(x).numpy()
    quant.onnx.export(sim, x, tmp_path / "m.onnx", input_names=["x"])
    assert (
        error(runtime_logits(onnx.load(tmp_path / "m.onnx"), {"x": x.numpy()}), own) < 1e-3 < 0.01 < error(own, exact)
    )


def test_each_holder_of_a_tied_weight_keeps_its_quantizer(tmp_path):
    torch.manual_seed(0)
    model, ids = nn.Sequential(nn.Embedding(64, 32), nn.Tanh(), nn.Linear(32, 64, bias=False)), torch.arange(64)[None]
    model[2].weight = model[0].weight
    sim = quant.QuantizationSimModel(model, ids, default_param_bw=4, default_output_bw=16)
    for is_fitted in False, True:
        if is_fitted:
            with pytest.warns(match="2.weight is no longer tied"):
                quant.apply_gptq(sim, [ids])
        sim.compute_encodings(lambda module: module(ids))
        quant.onnx.export(sim, ids, tmp_path / "m.onnx", input_names=["x"])
        assert (sim.model[2].weight is sim.model[0].weight) != is_fitted
        found = runtime_logits(onnx.load(tmp_path / "m.onnx"), {"x": ids.numpy()})
        assert error(found, sim.model(ids).detach().numpy()) < 1e-3


def test_infinite_data_and_computed_weights_are_refused():
    with pytest.raises(planish.Error, match="input of stem.0: it is infinite"):
        quant.QuantizationSimModel(folded(), EXAMPLE).compute_encodings(lambda model: model(EXAMPLE.abs() / 0))
    with pytest.raises(planish.UsageError, match="remove_parametrizations"):
        quant.QuantizationSimModel(nn.utils.parametrizations.weight_norm(nn.Conv2d(1, 4, 3)), EXAMPLE)
