"""Small Keras models, on whichever back end KERAS_BACKEND names."""

import numpy as np


def keras_model(kind, steps=7):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    scores = layers.Dense(3, activation="softmax", name="scores")
    if kind == "cnn":
        body = [layers.Conv2D(8, 3, strides=2, padding="same"), layers.BatchNormalization(), layers.ReLU()]
        body += [layers.DepthwiseConv2D(3), layers.MaxPooling2D(), layers.Dropout(0.5), layers.Flatten()]
        model = keras.Sequential([keras.Input((14, 12, 3), name="image"), *body, scores])
    elif kind == "lstm":
        body = [layers.LSTM(6, return_sequences=True), layers.Bidirectional(layers.LSTM(5))]
        model = keras.Sequential([keras.Input((steps, 4), name="series"), *body, scores])
    else:
        inputs = [keras.Input((4,), name="second"), keras.Input((4,), name="first")]
        model = keras.Model(inputs, scores(layers.Subtract()(inputs)))
    # The usual initial values would hide a dropped bias or norm.
    random = np.random.default_rng(0)
    model.set_weights([weight + random.uniform(0, 0.1, weight.shape) for weight in model.get_weights()])
    return model
