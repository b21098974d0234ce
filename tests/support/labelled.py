"""Seeded functions on pandas' and xarray's objects, operands for them, and all that they show."""

import contextlib
import copy
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from support.behaviour import assert_alike, module_of, no_fallback, portrait

HAS_PANDAS_3 = int(pd.__version__.partition(".")[0]) >= 3
ROWS = 5

# These give NumPy's bits. X and Y are operands, N is a number, and C is a condition.
_COMMON = (
    "(X + Y)", "(X - Y)", "(X * Y)", "(X / Y)", "(X // Y)", "(X % Y)", "(X * N)", "(N - X)",
    "(X / N)", "(X // N)", "(N % X)", "(X % N)", "(X ** 2)", "(-X)", "(+X)", "abs(X)", "(X * C)",
    "np.sqrt(X)", "np.floor(X)", "np.maximum(X, Y)",
    "(np.fmin(X, N) + 0)",  # which of two zeros NumPy picks depends on the element's position
    "np.add(N, X)",
    "np.floor_divide(X, Y)", "np.fmod(X, Y)", "X.where(C)", "X.where(C, Y)", "X.where(C, N)",
    "X.where(cond=C, other=N)", "X.clip(N, N)", "X.clip(Y)", "X.clip(N, Y)", "np.clip(X, N, Y)",
    "(X + Y.values)", "(X.to_numpy() * Y)", "(X + np.where(C, Y, N))", "(X - np.asarray(Y))",
    "(X - X.max())", "(X * np.max(Y.values))", "(X + len(Y))",
)  # fmt: skip
_PANDAS = "X.mask(C, Y)", "X.mask(C)", "X.mask(C, N)", "X.abs()", "X.clip(upper=N)"
_OWN = {
    "series": _PANDAS,
    "frames": _PANDAS,
    "arrays": ("xr.where(C, X, Y)", "xr.where(C, N, X)", "xr.where(C, N, N)", "X.clip(max=N)"),
}
_CONDITIONS = "(X > N)", "(X <= Y)", "(N != X)", "np.isnan(X)", "(C & C)", "(~C)", "(C ^ True)"
_NUMBERS = (
    "2", "0", "-3", "300", "0.1", "2.0", "-0.0", "1e300", "np.nan", "True", "np.float32(1.5)",
    "np.float64(0.1)", "np.int64(2)", "k", "k", "1.5", "1",
)  # fmt: skip
_DTYPES = *["f8"] * 8, "f4", "f4", "i8", "i8", "i4", "i1", "u1", "?"
_NAMES = None, "t", "t", "t", "u", 0, 0.0, ("t", 1), np.str_("t"), float("nan")
_ATTRS = (
    {}, {}, {}, {"units": "K"}, {"units": "K", "scale": 1}, {"units": "m", "scale": 1.0},
    {"scale": 2, "range": np.array([0, 1])}, {"flags": [1, [2]], "missing": float("nan")},
)  # fmt: skip
_OPTIONS = (
    *[{}] * 6, {"keep_attrs": False}, {"keep_attrs": True}, {"arithmetic_join": "exact"},
    {"arithmetic_join": "outer"}, {"arithmetic_broadcast": False},
)  # fmt: skip
FAMILIES = tuple(_OWN)


class Kelvin(pd.Series):
    @property
    def _constructor(self):
        return Kelvin


def random_source(random, family):
    def fill(template, depth):
        return "".join(part(letter, depth) for letter in template)

    def part(letter, depth):
        if letter == "N":
            return f"({random.choice(_NUMBERS)})"
        if letter == "C":
            return fill(random.choice(_CONDITIONS[: None if depth > 0 else 4]), depth - 1)
        if letter not in "XY":
            return letter
        if depth <= 0 or random.random() < 0.4:
            return random.choice(names)
        return fill(random.choice(_COMMON + _OWN[family]), depth - 1)

    names, lines = ["a", "b", "c"], ["def f(a, b, c, k):"]
    for name in "pq":
        lines.append(f"    {name} = {fill(random.choice(_COMMON + _OWN[family]), 1)}")
        names.append(name)
        other = random.choice(names)
        then = f"{name} += {other}", f"{other}.attrs['seen'] = 1", f"{other}.name = 'z'", "print"
        lines += [f"    {random.choice(then)}"] * (random.random() < 0.3)
    return "\n".join([*lines, f"    return p, q, {part('C', 1)}\n"])


def random_operands(random, family, dtypes):
    """Three, whose labels agree more often than not."""
    index = _index(random)
    make = {"series": _series, "frames": _frame, "arrays": _data_array}[family]
    shared = _coordinates(random, index)
    made = [make(random, dtype, _related(random, index), shared) for dtype in dtypes]
    for each in made:
        each.attrs = copy.deepcopy(random.choice(_ATTRS))
        if family != "arrays" and random.random() < 0.03 and each.index.is_unique:
            each.flags.allows_duplicate_labels = not each.axes[-1].is_unique
    return *made, random.choice([0, 2, -1, 0.5, float("nan"), 1000])


def check_random_function(jit, random, family, situations):
    """Gives how many kernels it had."""
    source = random_source(random, family)
    plain = module_of(source, xr=xr)["f"]
    jitted = jit(plain)
    dtypes = [random.choice(_DTYPES) for _ in range(3)]
    dtypes = dtypes[:1] * 3 if random.random() < 0.6 else dtypes
    for _ in range(situations):
        state, options = random.getstate(), random.choice(_OPTIONS)

        def operands(state=state):
            random.setstate(state)
            return random_operands(random, family, dtypes)

        try:
            with xr.set_options(**options), warnings.catch_warnings(action="ignore"):
                assert_same(jitted, plain, operands)
        except AssertionError as error:
            error.add_note(f"{source}\n{options}\n{operands()}")
            raise
    return len(jitted.kernels)


def assert_same(jitted, plain, operands):
    """When it is recorded, and when that recording runs. `operands` makes them anew."""
    wanted = _outcome(plain, operands())
    with no_fallback():
        for _ in range(2):
            assert_alike(_outcome(jitted, operands()), wanted)


def _outcome(function, operands):
    try:
        result = function(*operands)
    except Exception as error:
        result = type(error), str(error)
    return portrait(_shown((result, operands), {}))


def _shown(value, seen):
    """In plain containers, of which two are the same if the objects are."""
    if type(value) in (tuple, list):
        return [_shown(each, seen) for each in value]
    if isinstance(value, np.ndarray):
        return [value.flags.writeable, value.copy("K")]
    if id(value) not in seen:
        seen[id(value)] = value, _facts(value, seen)
    return seen[id(value)][1]


def _facts(value, seen):
    if isinstance(value, pd.Index):
        return [repr(value), repr(value.names), repr(value.dtype)]
    if isinstance(value, pd.Series | pd.DataFrame):
        name = value.name if value.ndim == 1 else None
        blocks = [[each.mgr_locs.as_array.tolist(), each.values] for each in value._mgr.blocks]
        labels = _shown(value.axes, seen), repr(name), value.attrs, repr(value.flags)
        return [type(value), *labels, repr(np.asarray(value.dtypes)), _shown(blocks, seen)]
    if isinstance(value, xr.Variable):
        data = _shown(value.values, seen)
        return [type(value), value.dims, repr(value.dtype), data, value.attrs, value.encoding]
    if isinstance(value, xr.DataArray | xr.Dataset):
        own = [value.variable] if isinstance(value, xr.DataArray) else [*value.variables.values()]
        coords = [[name, each] for name, each in value.coords.variables.items()]
        indexes = {name: repr(each) for name, each in value.indexes.items()}
        return [type(value), repr(getattr(value, "name", 0)), _shown([own, coords], seen), indexes]
    return repr(value) if isinstance(value, pd.api.extensions.ExtensionArray) else value


def _index(random):
    return random.choice([
        pd.RangeIndex(ROWS), pd.RangeIndex(ROWS, name="x"), pd.Index([9, 3, 4, 0, 7]),
        pd.Index([1, 1, 0, 2, 0]), pd.Index([0.5, np.nan, 1, 2, 3]), pd.Index(list("vwxyz")),
        pd.date_range("2020", periods=ROWS, tz=random.choice([None, "UTC"])),
        pd.MultiIndex.from_arrays([[0, 0, 1, 1, 2], list("ababa")]),
        pd.CategoricalIndex(list("abcde")),
    ])  # fmt: skip


def _related(random, index):
    if random.random() < 0.85:
        return random.choice([index, index, index.view(), index.copy(deep=True)])
    renamed = index.set_names(["other", "more"][: index.nlevels])
    return random.choice([index[::-1], renamed, pd.Index(list(index)), _index(random)])


def _values(random, dtype, *shape):
    pool = [0, 1, 2, 3, 7, 100] + [-1, -4] * (dtype[0] != "u")
    pool += [0.1, -0.0, 2.5, np.nan, np.inf] * (dtype[0] == "f")
    values = np.array(random.choices(pool, k=int(np.prod(shape)))).astype(dtype)
    return values.reshape(shape)


def _series(random, dtype, index, _):
    kind = Kelvin if random.random() < 0.03 else pd.Series
    series = kind(_values(random, dtype, ROWS), index, name=random.choice(_NAMES))
    return series.astype("Float64") if random.random() < 0.03 else series


def _frame(random, dtype, index, shared):
    columns = list(random.choice(["tuv"] * 12 + ["vut", "ttu"]))
    if random.random() < 0.1:
        return pd.Series(_values(random, dtype, 3), columns, name=random.choice(_NAMES))
    values = _values(random, dtype, ROWS, 3)
    frame = pd.DataFrame(values.copy(random.choice("CF")), index, columns, copy=False)
    if "mixed" in shared or random.random() < 0.05:
        frame.isetitem(1, _values(random, "f4", ROWS))
    return frame


def _coordinates(random, index):
    some = {
        "y": ("y", [10.0, 30.0, 20.0], {"units": "km"}),
        "height": ((), 2.0, {"units": "m"}),
        "mixed": (("x", "y"), _values(random, "f8", ROWS, 3)),
        "tag": ("y", list("abc")),
    }
    return {name: each for name, each in some.items() if random.random() < 0.4}


def _data_array(random, dtype, index, shared):
    dims = random.choice(["xy"] * 4 + ["yx", "x", "y", "", "zx"])
    sizes = {"x": ROWS, "y": 3, "z": random.choice([1, 2, 2])}
    coords = {name: each for name, each in shared.items() if {*each[0]} <= {*dims}}
    if random.random() < 0.1:
        coords["height"] = random.choice([3.0, 2.0, 2])
    if random.random() < 0.1:
        coords.pop("y", None)
    values = _values(random, dtype, *(sizes[each] for each in dims))
    array = xr.DataArray(values, coords, tuple(dims), random.choice(_NAMES))
    if "x" in dims and random.random() < 0.8:
        with contextlib.suppress(ValueError):
            array = array.assign_coords(x=("x", index))
    for each in (array, *array.coords.values()):
        each.encoding = random.choice([{}, {}, {"source": "one"}, {"source": "another"}])
    return array
