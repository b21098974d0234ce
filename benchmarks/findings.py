"""Exports pretrained networks, and writes a suite of them for `fusetune sweep`.

python benchmarks/findings.py FOLDER
"""

import argparse
from pathlib import Path

import torch
from race_models import SUITE, load, tokens

NETWORKS = {name: SUITE[name] for name in ("minilm_batch", "distilgpt2", "resnet50")}
NETWORKS["smollm2"] = "HuggingFaceTB/SmolLM2-135M-Instruct", lambda: tokens(1, 45)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder, suite = parser.parse_args().folder, ""
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in NETWORKS.items():
        model, x = load(*source)
        torch.export.save(torch.export.export(model, (x,)), folder / f"{name}.pt2")
        suite += f'[[workload]]\nsource = "{name}.pt2"\n\n'
    (folder / "suite.toml").write_text(suite)


if __name__ == "__main__":
    main()
