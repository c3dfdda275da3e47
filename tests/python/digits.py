"""A small real task: scikit-learn's handwritten digits, and a network trained on them.

The weights are stored, since training ends elsewhere with each instruction set and number of threads, and the tests'
margins are those of one network. Running this file trains them anew.
"""

import io
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits
from torch import nn

_WEIGHTS = Path(__file__).with_suffix(".safetensors")
_ALL = load_digits()
_ORDER = np.random.default_rng(0).permutation(len(_ALL.target))
IMAGES = (_ALL.images[_ORDER, None] / 8 - 0.6).astype(np.float32)
LABELS = _ALL.target[_ORDER]
TRAINED = 1200
CALIB = [{"x": IMAGES[first : first + 32]} for first in range(0, 256, 32)]
JUDGED = {"x": IMAGES[TRAINED:]}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        self.pool = nn.MaxPool2d(2)
        self.branch = nn.Sequential(
            nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 16, 1), nn.BatchNorm2d(16)
        )
        self.relu = nn.ReLU()
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x):
        x = self.pool(self.stem(x))
        return self.head(self.relu(self.branch(x) + x))


def train(model, steps, rate, parameters=None):
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(parameters or model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        picked = torch.randint(TRAINED, (64,)).numpy()
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            model.train()(torch.tensor(IMAGES[picked])), torch.tensor(LABELS[picked])
        ).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def network():
    with torch.random.fork_rng([]):
        model = Network()
    model.load_state_dict(load_file(_WEIGHTS))
    return model.eval()


def exported(module, example=IMAGES[:2], folds=True):
    file = io.BytesIO()
    names = {"input_names": ["x"], "output_names": ["logits"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(module.eval(), torch.tensor(example), file, dynamo=False, do_constant_folding=folds, **names)
    return onnx.load_from_string(file.getvalue())


def runtime_logits(model, feed=JUDGED):
    options = onnxruntime.SessionOptions()
    # Or it would round activations of 16 bits to 8.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


def module_logits(module):
    with torch.no_grad():
        return module.eval()(torch.tensor(JUDGED["x"])).numpy()


def error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def accuracy(logits):
    return float((logits.argmax(1) == LABELS[TRAINED:]).mean())


if __name__ == "__main__":
    torch.manual_seed(0)
    save_file(train(Network(), 200, 5e-3).state_dict(), _WEIGHTS)
