#!/bin/sh
# How well a cost model ranks the schedules of 40 random programs, and how well it fuses them.
#
#     benchmarks/ranking.sh [MODEL]
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The built-in model was trained on seed 0.
python -m fusetune collect --db "$scratch/test.db" --programs 40 --seed 1
python -m fusetune evaluate "$@" --db "$scratch/test.db"
