"""Each system in the race: a function that turns a workload into a call to time."""

import types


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


def on_fusetune(function, args, options):
    import fusetune

    if options.trials:
        kernel = fusetune.tune(
            function, *args, trials=options.trials, db=options.db, seed=options.seed
        )
    else:
        kernel = fusetune.compile(function, *args)
    return lambda: kernel(*args)


SYSTEMS = {"numpy": on_numpy, "jax": on_jax, "inductor": on_inductor, "fusetune": on_fusetune}
