"""The functions that the stored files beside this one were tuned for. Do not edit them."""

import numpy as np


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gain + bias


def two_layers(x, first, second):
    hidden = np.tanh(0.5 * (x @ first) + 1)
    hidden = hidden - hidden.mean(axis=0)
    return np.cumsum(hidden @ second * 2, axis=1) * 3 - x
