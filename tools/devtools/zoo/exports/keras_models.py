"""Keras models, through tf2onnx."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

from devtools.zoo.exports import Feeds


def _separable_unet(image: Any) -> Any:
    top = layers.Conv2D(8, 3, 2, "same", activation="relu")(image)
    x = layers.BatchNormalization()(layers.SeparableConv2D(16, 3, padding="same")(top))
    x = layers.UpSampling2D(interpolation="bilinear")(layers.MaxPooling2D(3, 2, "same")(x))
    x = layers.Conv2DTranspose(4, 3, 2, "same")(layers.Concatenate()([top, x]))
    return layers.Softmax()(x)


def _bilstm(words: Any) -> Any:
    x = layers.Bidirectional(layers.LSTM(12, return_sequences=True))(layers.Embedding(96, 8)(words))
    return layers.Dense(5)(x)


def _text_cnn(words: Any) -> Any:
    x = layers.Embedding(96, 8)(words)
    x = layers.Conv1D(12, 3, padding="causal", dilation_rate=2, activation="elu")(x)
    return layers.Dense(3)(layers.GlobalMaxPooling1D()(layers.AveragePooling1D(2)(x)))


def _attention(series: Any) -> Any:
    x = layers.LayerNormalization()(series + layers.MultiHeadAttention(2, 4)(series, series))
    return layers.GlobalAveragePooling1D()(layers.Dense(6, "swish")(x))


def _mobilenet(image: Any) -> Any:
    settings = {"alpha": 0.35, "weights": None, "classes": 10, "classifier_activation": None}
    return keras.applications.MobileNetV3Small((64, 64, 3), **settings)(image)


def _conv_lstm(video: Any) -> Any:
    return layers.Conv2D(2, 1)(layers.ConvLSTM2D(4, 3, padding="same")(video))


def _masked_rnn(words: Any) -> Any:
    return layers.Dense(4)(layers.SimpleRNN(10)(layers.Embedding(96, 8, mask_zero=True)(words)))


def _video_cnn(video: Any) -> Any:
    x = layers.MaxPooling3D(2)(layers.Conv3D(6, 3, padding="same", activation="selu")(video))
    x = layers.GroupNormalization(2)(layers.Conv3D(8, 3, 2, "same")(x))
    return layers.Dense(5)(layers.GlobalAveragePooling3D()(x))


def _densenet(image: Any) -> Any:
    for _ in range(2):
        for _ in range(3):
            new = layers.Conv2D(4, 3, padding="same")(
                layers.ReLU()(layers.BatchNormalization()(image))
            )
            image = layers.Concatenate()([image, new])
        image = layers.AveragePooling2D(2)(layers.Conv2D(8, 1)(image))
    return layers.GlobalMaxPooling2D()(image)


_MODELS: dict[str, tuple[Any, tuple[int | None, ...], str]] = {
    "mobilenet_v3": (_mobilenet, (64, 64, 3), "float32"),
    "separable_unet": (_separable_unet, (None, None, 3), "float32"),
    "bilstm": (_bilstm, (None,), "int32"),
    "gru": (lambda series: layers.GRU(10)(series), (None, 8), "float32"),
    "text_cnn": (_text_cnn, (None,), "int32"),
    "attention": (_attention, (None, 8), "float32"),
    "conv_lstm": (_conv_lstm, (None, 8, 8, 3), "float32"),
    "masked_rnn": (_masked_rnn, (None,), "int32"),
    "video_cnn": (_video_cnn, (None, 8, 8, 3), "float32"),
    "densenet": (_densenet, (None, None, 3), "float32"),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    keras.utils.set_random_seed(0)
    build, shape, dtype = _MODELS[architecture]
    model = keras.Model(x := keras.Input(shape, dtype=dtype), build(x))
    generator = np.random.default_rng(0)
    scale = 1 if dtype == "float32" and architecture != "mobilenet_v3" else 90
    arrays = [
        (scale * generator.random([batch, *(n or size for n in shape)])).astype(dtype)
        for batch, size in ((3, 12), (2, 20))
    ]
    for layer in model._flatten_layers():
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum, layer.epsilon = 0.0, 0.05  # take the statistics of the next call
    model(arrays[0], training=True)
    inputs = [tf.TensorSpec((None, *shape), dtype, "x")]
    function = tf.function(lambda x: model(x))
    tf2onnx.convert.from_function(function, inputs, opset=17, output_path=str(path))
    return [{"x": array} for array in arrays]
