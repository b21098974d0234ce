#!/bin/sh
# How well a cost model ranks the schedules of 60 random programs, and how well it fuses them.
#
#     benchmarks/ranking.sh [MODEL]
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The built-in model was trained on seed 0. Noise in these times would count as its error, so they
# get five times the usual timing.
python -m fusetune collect --db "$scratch/test.db" --programs 60 --seed 1 --timing 0.08
python -m fusetune evaluate "$@" --db "$scratch/test.db"
