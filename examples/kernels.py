"""Plain NumPy functions to try fusetune on. Each docstring gives arguments that suit it.

fusetune tune examples/kernels.py:softmax --arg 'f32[2364,197]'
"""

import numpy as np


def softmax(x):
    """--arg 'f32[2364,197]'"""
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias, eps=1e-5):
    """--arg 'f32[1000,768]' --arg 'f32[768]' --arg 'f32[768]'"""
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + eps) * gain + bias


def gelu(x):
    """--arg 'f32[500,1001]'"""
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def momentum_step(weight, velocity, gradient, rate):
    """--arg 'f32[500000]' --arg 'f32[500000]' --arg 'f32[500000]' --arg 0.01"""
    velocity = 0.9 * velocity + gradient
    return weight - rate * velocity, velocity


def blur(image):
    """--arg 'f32[720,1280]'"""
    rows = (image[:-2] + image[1:-1] + image[2:]) / 3
    return (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 3
