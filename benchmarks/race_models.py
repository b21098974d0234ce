"""Times pretrained models under PyTorch, Inductor, ONNX Runtime and fusetune, as Markdown tables.

    python benchmarks/race_models.py [--only A,B] [--systems PyTorch,fusetune] [--tune SECONDS]

Inference in float32 on all cores. A result must match PyTorch's before it is timed, and rounds are
interleaved. A model that fusetune refuses or gets wrong counts as PyTorch's time, and as a failure.
First calls and peak memory are measured in a fresh process each, with empty caches at first.
"""

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

ROUNDS = 5


def tokens(*shape):
    return {"input_ids": torch.randint(1000, 20_000, shape)}


def pictures(*shape):
    return {"pixel_values": torch.randn(shape)}


SUITE = {
    "minilm_query": ("sentence-transformers/all-MiniLM-L6-v2", lambda: tokens(1, 19)),
    "minilm_batch": ("sentence-transformers/all-MiniLM-L6-v2", lambda: tokens(8, 117)),
    "distilgpt2": ("distilbert/distilgpt2", lambda: tokens(1, 61)),
    "resnet50": ("microsoft/resnet-50", lambda: pictures(1, 3, 224, 224)),
}


class HiddenStates(torch.nn.Module):
    """One tensor in and one out, for the encoder of any model."""

    def __init__(self, name, keyword):
        super().__init__()
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        model.config.use_cache = False
        self.model = model.encoder if model.config.is_encoder_decoder else model
        self.keyword = keyword

    def forward(self, x):
        return self.model(**{self.keyword: x}).last_hidden_state


def load(name, make_input):
    torch.manual_seed(0)
    ((keyword, x),) = make_input().items()
    return HiddenStates(name, keyword).eval(), x


def on_onnxruntime(model, x):
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(model, (x,), f"{folder}/model.onnx", input_names=["x"], verbose=False)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", settings)
    return lambda x: session.run(None, {"x": x.numpy()})[0]


def on_backend(backend, **options):
    settings = {"dynamic": False, "fullgraph": True, "backend": backend, "options": options}
    return lambda model, _: torch.compile(model, **settings)


SYSTEMS = {
    "PyTorch": lambda model, _: model,
    "Inductor": on_backend("inductor", freezing=True),
    "ONNX Runtime": on_onnxruntime,
    "fusetune": on_backend("fusetune"),
}
PEERS = "PyTorch", "Inductor", "ONNX Runtime"


def product_flops(model, x):
    """Those of the matrix products, convolutions and attention."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    counts = {attention: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)}
    with FlopCounterMode(display=False, custom_mapping=counts) as counter:
        model(x)
    return counter.get_total_flops()


def race(model, x, systems):
    """For each system that gets it right, the seconds of a call."""
    from race import median_seconds

    torch.compiler.reset()
    want, calls = model(x).numpy(), {}
    for system, prepare in systems.items():
        try:
            call = prepare(model, x)
            got = np.asarray(call(x))
            np.testing.assert_allclose(got, want, rtol=0, atol=2e-4 * np.abs(want).max())
            calls[system] = lambda call=call: call(x)
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            print(f"{system}: {type(error).__name__}: {cause}", file=sys.stderr)
    rounds = [{s: median_seconds(call, 0.4) for s, call in calls.items()} for _ in range(ROUNDS)]
    return {system: statistics.median(each[system] for each in rounds) for system in calls}


def start_here(model, x, system):
    """The seconds of this process's first call, and its peak of memory in MiB after three."""
    # PyTorch's own tracing is what a backend takes that compiles nothing.
    prepare = on_backend("aot_eager") if system == "tracing" else SYSTEMS[system]
    start = time.perf_counter()
    call = prepare(model, x)
    call(x)
    seconds = time.perf_counter() - start
    for _ in range(2):
        call(x)
    # getrusage would give the parent's peak if that is higher.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(peak[1]) / 1024


def start_elsewhere(suite, name, system):
    command = [sys.executable, __file__, "--suite", suite, "--only", name, "--start", system]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def print_row(*cells, is_head=False):
    print("|", " | ".join(cells), "|", flush=True)
    if is_head:
        print("| --- |" + " ---: |" * (len(cells) - 1))


def print_starts(names, options):
    beyond = "from the disk cache, beyond tracing"
    peers = [each for each in options.systems if each == "Inductor"]
    memory = (f"peak memory of {each}" for each in ["fusetune", *peers])
    print_row("", "first call", "PyTorch's tracing", beyond, *memory, is_head=True)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            use_empty_caches(folder)
            order = "fusetune", "fusetune", "tracing", *peers
            first, again, tracing, *others = (
                start_elsewhere(options.suite, name, s) for s in order
            )
        seconds = (f"{each:.1f} s" for each in (first[0], tracing[0], again[0] - tracing[0]))
        print_row(name, *seconds, *(f"{peak:.0f} MiB" for _, peak in [first, *others]))


def print_times(names, suite, options):
    from fusetune.autotune.measuring.limits import fma_rate
    from fusetune.compiler.backend.host import host_target

    target = host_target(torch.get_num_threads())
    peak = fma_rate(target) * target.vector_bytes / 2
    systems = {name: SYSTEMS[name] for name in dict.fromkeys(["PyTorch", *options.systems])}
    if options.tune:
        systems["tuned"] = on_backend("fusetune", seconds=options.tune)
    print(f"{target}: {peak / 1e9:.0f} GFLOP/s. Milliseconds, and the share of that peak:\n")
    print_row("", *systems, is_head=True)
    results = []
    for name in names:
        model, x = load(*suite[name])
        results.append(times := race(model, x, systems))
        least = product_flops(model, x) / peak
        cells = {s: f"{seconds * 1e3:.1f} ({least / seconds:.0%})" for s, seconds in times.items()}
        print_row(name, *(cells.get(system, "failed") for system in systems))
    for ours in (system for system in systems if system not in PEERS):
        ratios = [min(r[s] for s in PEERS if s in r) / r.get(ours, r["PyTorch"]) for r in results]
        print(
            f"\n{ours}: {statistics.geometric_mean(ratios):.2f}× the best of the others,",
            f"at worst {min(ratios):.2f}×; failed {sum(ours not in r for r in results)}",
        )


def use_empty_caches(folder):
    for name in ("FUSETUNE_CACHE", "FUSETUNE_DB", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[name] = f"{folder}/{name.lower()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suite", default="race_models", help="the module that holds SUITE")
    parser.add_argument("--only", type=lambda s: s.split(","))
    parser.add_argument("--systems", default=list(SYSTEMS), type=lambda s: s.split(","))
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="for each model")
    parser.add_argument("--tables", default="starts,times", type=lambda s: s.split(","))
    parser.add_argument("--start", help=argparse.SUPPRESS)
    options = parser.parse_args()
    suite = importlib.import_module(options.suite).SUITE
    names = options.only or list(suite)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    if options.start:
        print(json.dumps(start_here(*load(*suite[names[0]]), options.start)))
        return
    # First, since the pages of weights that this process had mapped too would stay in memory.
    if "starts" in options.tables:
        print_starts(names, options)
        print()
    if "times" in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            use_empty_caches(folder)
            print_times(names, suite, options)


if __name__ == "__main__":
    main()
