"""Runs a Keras model, a spotter of spoken keywords with seeded random weights, on the simulator.

KERAS_BACKEND=tensorflow python examples/pim/keras_lstm.py
"""

import keras
import numpy as np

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
report = simulated.pim_report()
print(f"error {np.abs(scores - expected).max() / expected.std():.1e}")
print(f"simulated cycles: {report.total_cycles:,}, and {report.host_only_cycles:,} on the host alone")
print(f"simulated energy: {report.picojoules / 1e6:,.0f} uJ, and {report.host_only_picojoules / 1e6:,.0f} uJ")
