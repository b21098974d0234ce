#!/bin/sh
# The main job, from plain NumPy functions to a learned plugin. `make demo` runs this.
set -eu

examples=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
cp "$examples/kernels.py" "$scratch"
cd "$scratch"

step() {
    printf '\n$ fusetune'
    for word; do
        case $word in *\[*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    printf '\n'
    fusetune "$@"
}

step tune kernels.py:softmax --arg 'f32[2364,197]' --trials 40 --db tuning.db
step tune kernels.py:gelu --arg 'f32[500,1001]' --trials 40 --db tuning.db
step tune kernels.py:blur --arg 'f32[720,1280]' --trials 40 --db tuning.db
step best --db tuning.db

step collect --programs 4 --candidates 16 --db tuning.db
step train --db tuning.db --out model.json
step export model.json --format python --out demo_model

# The plugin schedules a program that was never tuned.
set -- kernels.py:layer_norm --arg 'f32[1000,768]' --arg 'f32[768]' --arg 'f32[768]'
step show "$@" --cost-model ./demo_model --emit plan
step run "$@" --cost-model ./demo_model --out result.npy
step report --db tuning.db

printf '\nThe database, the model, the plugin and the report are in %s\n' "$scratch"
