"""Runs a Keras model, a spotter of spoken keywords with seeded random weights, on the simulator.

KERAS_BACKEND=tensorflow python examples/pim/keras_lstm.py
"""

import keras
import numpy as np
from costs import print_costs

import planish

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((49, 40), batch_size=1),
        keras.layers.LSTM(1024),
        keras.layers.Dense(1024, activation="relu"),
        keras.layers.Dense(12),
    ]
)
features = np.random.default_rng(0).standard_normal((1, 49, 40), np.float32)
expected = keras.ops.convert_to_numpy(model(features))

simulated = planish.compile(model, features, backend="pim")
(scores,) = simulated.run(features).values()
print(f"error {np.abs(scores - expected).max() / expected.std():.1e}")
print_costs(simulated)
