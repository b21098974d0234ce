"""Each system in the race: a function that turns a workload into a call to time."""

import functools
import tempfile
import types

import numpy as np

import fusetune


class InexpressibleError(Exception):
    """A system cannot run this program as it is written."""


def with_namespace(function, namespace):
    return types.FunctionType(function.__code__, {**function.__globals__, "np": namespace})


def on_numpy(function, args, options):
    return lambda: function(*args)


def on_jax(function, args, options):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(with_namespace(function, jax.numpy))
    arrays = [jax.numpy.asarray(a) for a in args]
    return lambda: jax.block_until_ready(compiled(*arrays))


def on_inductor(function, args, options):
    import torch

    torch.set_grad_enabled(False)
    same = "exp log sqrt tanh sin cos arcsin sum mean concatenate swapaxes reshape".split()
    namespace = types.ModuleType("torch_namespace")
    vars(namespace).update({name: getattr(torch, name) for name in same})
    vars(namespace).update(
        max=torch.amax, min=torch.amin, maximum=torch.clamp_min, minimum=torch.clamp_max
    )
    compiled = torch.compile(with_namespace(function, namespace), fullgraph=True, dynamic=False)
    tensors = [torch.from_numpy(a).clone() for a in args]
    return lambda: compiled(*tensors)


class Formula(np.lib.mixins.NDArrayOperatorsMixin):
    """Collects the ufuncs that are applied to it as a numexpr expression."""

    OPERATORS = dict(add="+", subtract="-", multiply="*", divide="/", power="**")  # noqa: C408, RUF012

    def __init__(self, text, variables, dtype):
        self.text, self.variables, self.dtype = text, variables, dtype

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if method != "__call__" or ufunc.signature:
            return NotImplemented
        texts = [self.text_of(each, ufunc) for each in inputs]
        symbol = self.OPERATORS.get(ufunc.__name__)
        text = f"({symbol.join(texts)})" if symbol else f"{ufunc.__name__}({', '.join(texts)})"
        return Formula(text, self.variables, self.dtype)

    def __array_function__(self, *_):
        return NotImplemented

    def text_of(self, value, ufunc):
        if isinstance(value, Formula) or ufunc is np.power:
            return getattr(value, "text", str(value))
        name = f"v{len(self.variables)}"  # a literal would be a double, and widen the arrays
        self.variables[name] = np.array(value, self.dtype)
        return name


def on_numexpr(function, args, options):
    import numexpr

    variables = {f"v{number}": each for number, each in enumerate(args)}
    try:
        results = function(*(Formula(name, variables, args[0].dtype) for name in list(variables)))
    except (TypeError, AttributeError) as error:  # anything but elementwise functions
        raise InexpressibleError from error
    texts = [each.text for each in (results if isinstance(results, tuple) else [results])]
    return lambda: [numexpr.evaluate(text, variables) for text in texts]


def on_numba(function, args, options):
    import numba

    compiled, args = numba.njit(parallel=True)(function), [each.copy() for each in args]
    try:
        compiled(*args)
    except (numba.NumbaError, AssertionError, TypeError) as error:  # such as keepdims
        raise InexpressibleError from error
    return lambda: compiled(*args)


def untuned(function, args, options):
    kernel = fusetune.compile(function, *args)
    return lambda: kernel(*args)


def tuned(function, args, options, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        db = f"{folder}/race.db"
        kernel = fusetune.tune(function, *args, trials=options.trials, db=db, seed=seed)
    return lambda: kernel(*args)


PEERS = {
    "NumPy": on_numpy,
    "XLA": on_jax,
    "Inductor": on_inductor,
    "numexpr": on_numexpr,
    "Numba": on_numba,
}
OURS = {"untuned": untuned, "reseeded": functools.partial(tuned, seed=1), "tuned": tuned}
