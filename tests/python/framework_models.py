"""Small models of PyTorch."""

import numpy as np
import torch
from torch import nn


def assert_close(found, expected, share=1e-5):
    """`share` is of the largest value. f32 rounds at 6e-8, and sums and layers add to that."""
    found, expected = (torch.as_tensor(each).detach().numpy() for each in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max(), strict=True)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def small_cnn():
    module = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 5),
    )
    module[1].running_mean.normal_(0, 0.3)
    module[1].running_var.uniform_(0.5, 2)
    return module


class LoopingLstm(nn.Module):
    """Reads steps until their sum passes a limit."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, batch_first=True)

    def forward(self, x):
        hidden, cell = torch.zeros(1, x.size(0), 6), torch.zeros(1, x.size(0), 6)
        outputs = torch.jit.annotate(list[torch.Tensor], [])
        total, step = torch.zeros(()), 0
        while step < x.size(1) and bool(total < 3):
            output, (hidden, cell) = self.lstm(x[:, step : step + 1], (hidden, cell))
            outputs.append(output[:, 0])
            total = total + x[:, step].mean()
            step += 1
        return torch.stack(outputs), cell
