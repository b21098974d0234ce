"""A second suite, of the same kinds of program with other shapes and dtypes.

The compiler is never adjusted to these, so they show how it does on programs that it has not met.
"""

import numpy as np
from workloads import registry

SUITE, workload = registry()


@workload("elementwise", (300_007, 3), (3,), (300_007, 1))
def tint_pixels(rgb, gain, alpha):
    return np.minimum(rgb * gain * alpha + 0.1, 1)


@workload("elementwise", *[(150_001,)] * 3, dtype="f8", positive=True)
def option_terms(price, strike, years):
    spread = 0.3 * np.sqrt(years)
    d1 = (np.log(price / strike) + 0.065 * years) / spread
    return d1, d1 - spread, strike * np.exp(-0.02 * years)


@workload("elementwise", *[(257, 1031)] * 5)
def lstm_cell(i, f, g, o, cell):
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(cell), cell


@workload("reduction", (200_003, 3), dtype="f8")
def unit_vectors(v):
    return v / np.sqrt(np.sum(v * v, axis=-1, keepdims=True))


@workload("reduction", (23, 37, 29, 31), (37,), (37,))
def batch_norm(x, gain, bias):
    centred = x - np.mean(x, axis=(0, 2, 3), keepdims=True)
    var = np.mean(centred * centred, axis=(0, 2, 3), keepdims=True)
    return centred / np.sqrt(var + 1e-5) * gain[:, None, None] + bias[:, None, None]


@workload("reduction", *[(1_500_007,)] * 2)
def cosine_similarity(a, b):
    return np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b))


@workload("reduction", (1201, 3), (1201,), dtype="f8", positive=True)
def all_pairs_potential(position, mass):
    offset = position[:, None, :] - position[None, :, :]
    return np.sum(mass / np.sqrt(np.sum(offset * offset, axis=-1) + 0.01), axis=-1)


@workload("stencil", (723, 1283))
def blur_five(image):
    rows = image[:-4] + 4 * image[1:-3] + 6 * image[2:-2] + 4 * image[3:-1] + image[4:]
    wide = rows[:, :-4] + 4 * rows[:, 1:-3] + 6 * rows[:, 2:-2] + 4 * rows[:, 3:-1] + rows[:, 4:]
    return wide / 256


@workload("layout", (13, 61, 59, 24), (24,))
def channels_first(x, scale):
    return np.swapaxes(np.swapaxes(x * scale, 1, 3), 2, 3) + 1


@workload("contraction", *[(20_011, 4, 4)] * 2)
def small_matrices(a, b):
    return a @ b


@workload("contraction", (1499, 1103), (1103,), (1499,), dtype="f8")
def matrix_vector(a, x, y):
    return np.tanh(a @ x * 0.05 + y)


@workload("contraction", (331, 257), (293, 257), (293,), dtype="f8")
def linear_relu(x, weight, bias):
    return np.maximum(x @ np.swapaxes(weight, 0, 1) + bias, 0)
