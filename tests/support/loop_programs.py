"""Functions whose loops must become native code, each with arguments to call it with."""

import math

import numpy as np

RANDOM = np.random.default_rng(0)
V, W = RANDOM.standard_normal((2, 100))
M = RANDOM.standard_normal((70, 9))
PICKS = RANDOM.integers(0, 9, 100)
NATIVE = {}


def native(*args):
    return lambda function: NATIVE.setdefault(function.__name__, (function, args))[0]


@native(M, M * 2, 7)
def swapped_buffers(now, before, steps):
    for _ in range(steps):
        before[1:-1] = now[2:] + now[:-2] - before[1:-1] / 2
        before[0] = before[1]
        now, before = before, now
    return now, before


@native(M)
def a_few_steps_in_place(grid):
    for _ in range(6):
        grid[1:-1] = (grid[2:] + grid[:-2]) / 2


@native(M, PICKS * 5 - 20)
def rolled_by_data(grid, shifts):
    for shift in shifts:
        grid = np.roll(grid, (shift, 1), axis=(1, 0)) + shift
    return grid


@native(V, 1e-3)
def swapped_until(u, tolerance):
    new, change, count = u.copy(), 1.0, 0
    while change > tolerance:
        new[1:-1] = (u[2:] + u[:-2]) / 2
        change = np.abs(new - u).max()
        u, new = new, u
        count += 1
    return u, count, change


@native(V, W, V + W, 8)
def three_in_turn(a, b, c, steps):
    for _ in range(steps):
        c[:] = a - b / 2
        a, b, c = b, c, a
    return a, c


@native(V, 0.1)
def recurrence(x, release):
    out, level = np.empty_like(x), 0.0
    for i, sample in enumerate(x):
        level = sample if sample > level else level + release * (sample - level)
        out[i] = level
    return out, level, i


@native(-abs(V.astype("f4")))
def a_python_float_stays_one(x):
    best = 0.0
    for each in x:
        if each > best:
            best = each
    return best


@native(V, W)
def jumps(x, y):
    total = 0
    for a, b in zip(reversed(x), y, strict=True):
        if a < 0 or b < -1:
            continue
        total += a * b
        if total > 3:
            break
    else:
        total = -1
    return total


@native(M)
def early_return(a):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] > 2:
                return i, j
    return None


@native(M[:9] + 9 * np.eye(9), 8)
def triangular(a, _):
    for k in range(len(a) - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        row = a[p].copy()
        a[p] = a[k]
        a[k] = row
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@native(np.sort(RANDOM.integers(0, 100, 71)), PICKS, V, W)
def ragged(starts, columns, values, x):
    y, z = np.zeros((2, len(starts) - 1))
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = np.sum(values[first:last] * x[columns[first:last]])
        for k in range(first, last):
            z[row] += values[k]
    return y, z


@native(V)
def insertion_sort(a):
    for i in range(1, len(a)):
        j = i
        while j > 0 and a[j - 1] > a[j]:
            a[j], a[j - 1] = a[j - 1], a[j]
            j -= 1


@native(M, M.T.copy())
def three_nested(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(a) - 5):
                c[i, j] += a[k, 1] * b[2, j] - a[i, 0]
    return c


@native(V)
def conditional_writes(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        if x[i] > 0:
            y[i] = math.sqrt(x[i]) + x[i - 1]
        elif i % 2:
            y[i] = max(x[i], -0.5, x[(i + 1) % len(x)])
    return y


@native(V, 30)
def growing_lists(x, steps):
    times, states, pairs = [0.0], [], []
    for step in range(steps):
        x = x * 0.9 + 1
        times.append(times[-1] + 0.5)
        if step % 3 == 0:
            states.append(x.copy())
            pairs.append((len(times), x.sum()))
    return times, states, pairs


@native(1500)
def a_list_outgrows_its_room(n):
    found, x = [], np.zeros(2)
    while len(found) < n:
        x += 1
        found.append(x[0])
    return found


@native(27, 100)
def pythons_ints(n, most):
    steps = 0
    for _ in range(most):
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += n > 100
    return n, steps


@native(V + 1j * W, 9)
def complex_steps(z, rounds):
    for _ in range(rounds):
        z = z - (z * z - 1) / (2 * z)
    return z


@native(np.random.default_rng(3), M[:9] + 9 * np.eye(9), 6)
def library_calls(rng, a, steps):
    x = np.zeros(9)
    for _ in range(steps):
        x = np.linalg.solve(a, np.sort(x + rng.standard_normal(9)))
        values, _ = np.linalg.eigh(a + a.T)
        x += np.fft.ifft(np.fft.fft(x) * values).real * rng.random()
    return x, rng.integers(1000)


@native(np.asfortranarray(M), 6)
def none_at_first(a, steps):
    before, total = None, 0
    for _ in range(steps):
        a = a * a / 4
        if before is not None:
            total += a - before
        before = a.copy()
    return total


@native(V, W)
def comprehensions(x, y):
    return [sum(x[k] * y[i] for k in range(i)) for i in range(len(x))]


class Filter:
    def __init__(self):
        self.level, self.weights, self.errors, self.count = 0.0, np.zeros(3), [], 0

    def predict(self, x):
        return self.weights[0] + self.weights[1] * x

    def learn(self, x):
        self.level = (self.level + x) / 2
        error = self.level - self.predict(x)
        self.weights[:2] += error / 8
        if error > 0:
            self.count += 1
            self.errors.append(error)


GAINS = [0.5, 0.25, 2.0]


@native(Filter(), V, {"total": 0})
def attributes_and_items(model, x, state):
    own = {"most": 0.0}
    for i in range(len(x)):
        model.learn(x[i] * GAINS[i % 3])
        state["total"] += model.level
        own["most"] = max(own["most"], (1, -1)[i % 2] * model.level)
    return own


@native(np.random.default_rng(5), np.random.RandomState(6), 50)
def single_draws(new, old, steps):
    found = []
    for step in range(steps):
        floats = new.random(), new.normal(1, step), new.uniform(-1, step), new.exponential(2)
        ints = new.integers(step + 1), new.integers(-5, 1 << 40), old.randint(2, step + 3)
        found.append(
            (floats, ints, old.rand(), old.uniform(1, 3), old.randn(), old.randint(1 << 35))
        )
    return found


@native(V, 100)
def returns_what_it_carries(x, most):
    for count in range(most):
        x = (x + 2 / (1 + abs(x))) / 2
        if np.abs(x - 1).max() < 1e-9:
            return x, count
        x[0] = 1
    return x, -1
