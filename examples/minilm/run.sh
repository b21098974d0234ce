#!/bin/sh
# Builds all-MiniLM-L6-v2 into a C program in the current folder, and embeds "hello world".
# It needs a C compiler, and: pip install '.[mlir]' huggingface_hub
set -eu
model=$(python -c 'from huggingface_hub import hf_hub_download as get
print(get("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))')

fusetune build "$model" --name minilm --out . \
    --arg 'i64[1,?=32]' --arg 'i64[1,?=32]' --arg 'i64[1,?=32]' >&2
cc -O2 -I. -o embed "$(dirname "$0")/embed.c" minilm.o -lm -lpthread
./embed minilm.weights 101 7592 2088 102
