"""aimet-onnx and aimet-torch as the judges of placement, encodings and their files."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import aimet_onnx
import aimet_torch
import digits
import numpy as np
import pytest
import torch
from aimet_onnx import quantsim
from digits import CALIB, JUDGED, error, exported, runtime_logits
from test_simulation import Mixed

import planish.onnx
import planish.torch

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLES = Path(__file__).resolve().parents[2] / "examples/aimet"
CONFIGS = Path(aimet_onnx.__file__).parent / "common/quantsim_config"

# aimet-torch calls it by a name that PyTorch has withdrawn.
RESTORES_TRACE = "import torch; torch.jit.trace = torch.jit._trace.trace\n"
exec(RESTORES_TRACE)


def entries(sim, folder):
    sim.export(str(folder), "m", encoding_version="1.0.0")
    file = json.loads((folder / "m.encodings").read_text())
    return {
        entry["name"]: entry for entry in file["activation_encodings"] + file["param_encodings"] if entry["bw"] < 32
    }


def both(model, change=None, **settings):
    sims = (
        aimet_onnx.QuantizationSimModel(copy.deepcopy(model), **settings),
        planish.onnx.QuantizationSimModel(model, **settings),
    )
    for library, sim in zip((quantsim, planish.onnx), sims, strict=True):
        change and change(library, sim)
        sim.compute_encodings(CALIB)
        if change is lpbq:  # AIMET's first pass runs on block scales that are not yet integers
            for name in sim.param_names:
                sim.qc_quantize_op_dict[name].freeze_encodings()
            sim.compute_encodings(CALIB)
    return sims


def blocks(library, sim):
    library.set_blockwise_quantization_for_weights(sim, ("Gemm", "Conv", "MatMul"), 4, True, 8)


def lpbq(library, sim):
    library.set_lpbq_for_params(sim, 4, 8, op_types=("Gemm", "Conv", "MatMul"))


class Attending(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.image = Mixed().image
        self.text = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.last = torch.nn.Linear(32, 10)
        for parameter in self.text.parameters():  # or the exporter merges the equal ones, which AIMET refuses
            parameter.data += 0.05 * torch.randn_like(parameter)

    def forward(self, x):
        x = self.image(x).flatten(2).transpose(1, 2)
        return self.last(torch.cat([self.text(x), x.sigmoid()], 2)).mean(1)


@pytest.fixture(scope="module", params=["digits", "attending"])
def model(request):
    torch.manual_seed(0)
    return exported(digits.network() if request.param == "digits" else Attending())


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({}, None),
        ({"param_type": "int4", "activation_type": "int16"}, None),
        ({"config_file": str(CONFIGS / "default_config.json")}, None),
        ({"config_file": str(CONFIGS / "htp_quantsim_config_v81.json")}, None),
        ({}, blocks),
        ({}, lpbq),
    ],
)
def test_encodings_match(model, tmp_path, settings, change):
    theirs, ours = (entries(sim, tmp_path) for sim in both(model, change, **settings))
    assert ours.keys() == theirs.keys()
    for name, entry in theirs.items():
        assert {key: value for key, value in ours[name].items() if key not in ("scale", "offset")} == {
            key: value for key, value in entry.items() if key not in ("scale", "offset")
        }
        assert ours[name]["scale"] == pytest.approx(entry["scale"], rel=2e-3, abs=1e-6), name
        assert ours[name]["offset"] == pytest.approx(entry["offset"], rel=2e-3, abs=1), name


@pytest.mark.parametrize("version", ["1.0.0", "2.0.0"])
@pytest.mark.parametrize("change", [None, blocks, lpbq])
def test_each_loads_the_other_s_files(model, tmp_path, version, change):
    for writer, library in zip(both(model, change), (planish.onnx, quantsim), strict=True):
        writer.export(str(tmp_path), "m", encoding_version=version)
        reader = library.QuantizationSimModel(copy.deepcopy(model))
        change and change(library, reader)
        # Both write a symmetric activation as unsigned in 2.0.0, and then AIMET is not strict even with its own file.
        library.load_encodings_to_sim(reader, str(tmp_path / "m.encodings"), version == "1.0.0" or library != quantsim)
        written = writer.session.run(None, JUDGED)[0]
        assert error(reader.session.run(None, JUDGED)[0], written) < 0.7 * error(written, runtime_logits(model))


def test_its_qdq_files_come_in(model):
    theirs, _ = both(model)
    expected = theirs.session.run(None, JUDGED)[0]
    found = planish.onnx.QuantizationSimModel.from_onnx_qdq(theirs.to_onnx_qdq()).session.run(None, JUDGED)[0]
    assert error(found, expected) < 0.7 * error(expected, runtime_logits(model))


@pytest.mark.parametrize(("scheme", "tolerance"), [("tf", 1e-3), ("tf_enhanced", 0.07), ("percentile", 0.02)])
def test_modules_get_the_same_quantizers(scheme, tolerance):
    model = digits.network()
    planish.torch.fold_all_batch_norms(model, (1, 1, 8, 8))
    found = []
    for library in aimet_torch, planish.torch:
        sim = library.QuantizationSimModel(model, torch.tensor(CALIB[0]["x"]), quant_scheme=scheme)
        if scheme == "percentile":
            sim.set_percentile_value(99.5)
        sim.compute_encodings(lambda module: [module(torch.tensor(batch["x"])) for batch in CALIB])
        found.append({name: each.get_scale().detach().flatten().numpy() for name, each in sim.named_quantizers()})
    assert found[1].keys() == found[0].keys()
    for name, scales in found[0].items():
        assert np.median(np.abs(found[1][name] / scales - 1)) < tolerance, name


IMPORTS = {
    "import planish.onnx as aimet_onnx": "import aimet_onnx",
    "import planish.torch as aimet_torch": "import aimet_torch",
    "from planish.torch import QuantizationSimModel, fold_all_batch_norms, prepare_model": (
        "from aimet_torch import QuantizationSimModel\n"
        "from aimet_torch.batch_norm_fold import fold_all_batch_norms\n"
        "from aimet_torch.model_preparer import prepare_model"
    ),
}


@pytest.mark.parametrize("name", ["onnx_quick_start.py", "torch_quick_start.py"])
def test_a_quick_start_runs_under_both(tmp_path, name):
    ours = theirs = (EXAMPLES / name).read_text()
    for line, other in IMPORTS.items():
        theirs = theirs.replace(line, other)
    errors = []
    for number, script in enumerate((RESTORES_TRACE + theirs, ours)):
        (tmp_path / str(number)).mkdir()
        result = subprocess.run([sys.executable, "-c", script, tmp_path / str(number)], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        errors.append(float(result.stdout.split("relative error")[1].split()[0]))
        assert {"quantized.onnx", "quantized.encodings", "qdq.onnx"} <= {
            path.name for path in (tmp_path / str(number)).iterdir()
        }
    assert errors[1] < 1.5 * errors[0]
