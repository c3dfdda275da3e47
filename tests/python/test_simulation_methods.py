"""Each method on a case that it should improve."""

import copy

import digits
import numpy as np
import pytest
import torch
from digits import CALIB, error, exported, runtime_logits
from test_simulation import calibrated, logits
from tiny_models import edit_weights, save_tiny_model
from torch import nn

import planish.onnx as quant

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def model():
    return exported(digits.network())


def harm(model, method=None, **settings):
    sim = quant.QuantizationSimModel(model, **settings)
    method and method(sim)
    sim.compute_encodings(CALIB)
    return error(logits(sim), runtime_logits(model))


@pytest.mark.parametrize(
    ("method", "share"),
    [
        (lambda sim: quant.apply_seq_mse(sim, CALIB), 0.85),
        (lambda sim: quant.apply_gptq(sim, CALIB), 0.5),
        (lambda sim: quant.apply_adaround(sim, CALIB, 200), 0.6),
        (lambda sim: quant.apply_adascale(sim, CALIB, num_iterations=100), 0.6),
        (lambda sim: quant.apply_omniquant(sim, CALIB, num_iterations=100), 0.9),
        (lambda sim: quant.apply_bias_correction(sim, CALIB), 0.85),
    ],
    ids=["seqmse", "gptq", "adaround", "adascale", "omniquant", "bias-correction"],
)
def test_a_method_beats_rounding_to_nearest_and_its_choice_is_exported(model, tmp_path, method, share):
    sim = quant.QuantizationSimModel(model, param_type="int3")
    method(sim)
    sim.compute_encodings(CALIB)
    assert error(logits(sim), runtime_logits(model)) < share * harm(model, param_type="int3")
    sim.export(tmp_path, "m")
    again = quant.QuantizationSimModel(tmp_path / "m.onnx", param_type="int3")
    quant.load_encodings_to_sim(again, tmp_path / "m.encodings")
    assert np.array_equal(logits(again), logits(sim))


@pytest.mark.parametrize("method", [quant.apply_seq_mse, quant.apply_gptq, quant.apply_bias_correction])
def test_the_bias_of_a_dead_filter_fits_32_bits_after_a_method(method):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    layers[1].weight.data[:8] *= 1e-9
    layers[1].bias.data[:] = 2
    model = exported(layers)
    sim = quant.QuantizationSimModel(model, activation_type="int16")
    method(sim, CALIB)
    sim.compute_encodings(CALIB)
    assert error(runtime_logits(sim.to_onnx_qdq()), runtime_logits(model)) < 0.02


def test_folding_takes_the_batch_norms_out():
    model = exported(digits.network(), folds=False)
    before = runtime_logits(model)
    assert any(node.op_type == "BatchNormalization" for node in model.graph.node)
    quant.fold_all_batch_norms_to_weight(model)
    assert not any(node.op_type == "BatchNormalization" for node in model.graph.node)
    assert not any("running" in tensor.name for tensor in model.graph.initializer)
    assert error(runtime_logits(model), before) < 1e-5


def test_equalizing_evens_out_channels_through_a_depthwise_layer():
    torch.manual_seed(0)
    layers = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16), nn.LeakyReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 10, 2), nn.Flatten()),
    )
    factors = torch.logspace(-1.5, 1.5, 16)
    layers[2].weight.data *= factors.view(-1, 1, 1, 1)
    layers[2].bias.data *= factors
    layers[5].weight.data /= factors.view(1, -1, 1, 1)
    model = exported(layers)
    equalized = copy.deepcopy(model)
    quant.equalize_model(equalized)
    assert error(runtime_logits(equalized), runtime_logits(model)) < 1e-5
    assert harm(equalized, config_file="per-tensor") < 0.1 * harm(model, config_file="per-tensor")


@pytest.mark.parametrize("has_norm", [True, False])
def test_absorbing_high_biases_narrows_an_activation(has_norm):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16, momentum=1), nn.ReLU(), nn.Conv2d(16, 10, 6, bias=False), nn.Flatten()
    )
    layers(torch.tensor(digits.IMAGES))
    layers[1].bias.data += 40
    model = exported(layers, folds=not has_norm)
    absorbed = copy.deepcopy(model)
    quant.equalize_model(absorbed, () if has_norm else CALIB)
    assert error(runtime_logits(absorbed), runtime_logits(model)) < 1e-3

    outputs = calibrated(absorbed).layer_outputs(CALIB[0])["/2/Relu_output_0"]
    assert (outputs.mean((0, 2, 3)) / outputs.std((0, 2, 3))).max() < 4  # it was 40


@pytest.fixture(scope="module")
def spiky_language_model(tmp_path_factory):
    """A few channels of its residual stream meet far larger weights than the rest."""

    def spike(weights):
        for name, weight in weights.items():
            if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight", "gate_proj.weight", "up_proj.weight")):
                weight[:, ::16] *= 6

    folder = save_tiny_model(tmp_path_factory.mktemp("spiky") / "model", "llama")
    edit_weights(folder, spike)
    return folder


def divergence(planish, model, tmp_path, method, *flags):
    flags = flags or ("--weights", "int4", "--granularity", "channel")
    return planish.json(
        "quantize", model, "--method", method, "--effort", "quick", "-o", tmp_path / "m.planish", *flags
    )["kl"]


@pytest.mark.parametrize("method", ["spinquant", "spinquant-learned", "omniquant", "adascale", "gptq"])
def test_methods_for_language_models(planish, spiky_language_model, tmp_path, method):
    plain = divergence(planish, spiky_language_model, tmp_path, "rtn")
    assert divergence(planish, spiky_language_model, tmp_path, method) < 0.8 * plain
    assert planish.greedy(tmp_path / "m.planish", "Hello", 4, "--ignore-eos")["ids"]


def test_learning_a_rotation_lowers_the_errors_and_leaves_the_logits(planish, spiky_language_model, tmp_path):
    def mean_error(method):
        flags = "--weights", "int4", "--granularity", "channel", "--effort", "quick", "--steps", 100
        layers = planish.json(
            "quantize", spiky_language_model, "--method", method, *flags, "-o", tmp_path / "m.planish"
        )["layers"]
        return np.mean([layer["error"] for layer in layers if layer["type"] == "int4"])

    assert mean_error("spinquant-learned") < 0.97 * mean_error("spinquant")
    assert divergence(planish, spiky_language_model, tmp_path, "spinquant-learned", "--weights", "int16") < 1e-5


def closeness(model):
    expected = runtime_logits(model)
    return lambda session: -error(session.run(None, digits.JUDGED)[0], expected)


def test_mixed_precision_stops_at_the_allowed_drop(model, tmp_path):
    sim = quant.QuantizationSimModel(model)
    score = closeness(model)
    kind = quant.QuantizationDataType.int
    candidates = [((8, kind), (4, kind)), ((16, kind), (8, kind)), (quant.int8, quant.int8)]
    allowed = harm(model, param_type="int4") / 2
    pareto = quant.choose_mixed_precision(
        sim, candidates, score, score, allowed, tmp_path, True, lambda session: session.run(None, CALIB[0])
    )
    taken = [point for point in pareto if point["taken"]]
    assert 1 < len(taken) < len(pareto) and (tmp_path / "pareto_list.json").exists()
    assert [point["cost"] for point in pareto] == sorted((point["cost"] for point in pareto), reverse=True)
    assert pareto[0]["cost"] == 1 and pareto[-1]["cost"] == pytest.approx(0.25, abs=0.02)
    assert taken[-1]["score"] == score(sim.session) >= -allowed > pareto[len(taken)]["score"]


class Ruinous(nn.Module):
    """One tensor has a channel so large that 8 bits leave nothing of the others."""

    def __init__(self):
        super().__init__()
        self.network = digits.network()
        self.register_buffer("lift", torch.eye(10)[0] * 3e3)

    def forward(self, x):
        return torch.sin(self.network(x) * 0.05 + self.lift)[:, 1:]


def test_the_automatic_mode_spares_the_layer_that_int8_ruins():
    model = exported(Ruinous())
    score = closeness(model)
    sim = quant.QuantizationSimModel(model)
    outcome = quant.auto_quantize(sim, CALIB, score, 0.05)
    assert outcome["attempts"][0]["score"] < -0.5 and score(sim.session) >= -0.05
    assert not sim.qc_quantize_op_dict["/Add_output_0"].enabled
    assert all(
        sim.qc_quantize_op_dict[name].enabled for name in sim.param_names if "bias" not in name and "weight" in name
    )


def test_the_automatic_mode_stops_at_the_first_method_that_will_do(model):
    outcome = quant.auto_quantize(quant.QuantizationSimModel(model), CALIB, closeness(model), 0.1)
    assert [attempt["method"] for attempt in outcome["attempts"]] == ["nearest"]


def test_lifting_the_most_sensitive_nodes():
    model = exported(Ruinous())
    score = closeness(model)
    sim = calibrated(model)
    before = score(sim.session)
    scores = quant.analyze_per_layer_sensitivity(sim, score)
    assert min(scores, key=scores.get) in ("/Add", "/Sin") and score(sim.session) == before
    quant.flip_layers_to_higher_precision(sim, scores, 10)
    sim.compute_encodings(CALIB)
    assert score(sim.session) > 0.1 * before
