# Every target sets up its environment first, and needs only Python 3.11 or newer.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PACKAGES := api autotune cli compiler cost_models db
EXTRAS := mlir,cluster,postgres
# pip installs it, since pip can be configured to find the CPU build, and uv takes that for CUDA.
TORCH := torch==2.13.0

.PHONY: fuzz test test-all test-oldest test-targets demo lint bench setup constraints

test: setup
	"$(BIN)/pytest" -n 2

# MARKS=exhaustive runs only those that `make test` leaves out.
test-all: setup
	"$(BIN)/pytest" -n 2 -m "$(MARKS)"

# The default tests, with each dependency at the lower bound that pyproject.toml gives it.
# Those that need PyTorch are skipped.
test-oldest: .venv/bin/uv
	"$(BIN)/uv" venv --quiet --clear --python "$(BIN)/python" .venv-oldest
	"$(BIN)/uv" pip install --quiet --python .venv-oldest --resolution lowest-direct \
	    --editable '.[test,$(EXTRAS)]'
	.venv-oldest/bin/pytest $(or $(OPTIONS),-n 2)

# A sample of the tests on emulated CPUs. It needs Debian's apt and qemu-user.
# Those that -k leaves out would take minutes there, or crash qemu itself, as a fork with threads may.
SAMPLE ?= 5
TARGET_TESTS := --sample $(SAMPLE) tests/math tests/numpy/test_edge_cases.py \
    $(patsubst %,tests/compiler/test_%.py,float16 fma kernel strided_memory tails weights) \
    tests/compiler/test_random_programs.py::test_agrees_with_numpy \
    tests/process/test_float_mode.py \
    tests/process/test_safety.py::test_threads_compile_call_and_drop_kernels_at_once \
    -k 'not (thousand or (reach_one and f8) or forked)'
test-targets: setup
	.ci/on-cpu x86-64 $(OPTIONS) $(TARGET_TESTS)
	.ci/on-cpu aarch64 $(OPTIONS) $(TARGET_TESTS)

demo: setup
	PATH="$(BIN):$$PATH" sh examples/demo.sh

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The peers are large and pin other versions, so they get an environment of their own.
bench:
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --disable-pip-version-check '.[bench,mlir]'
	.venv-bench/bin/python benchmarks/race.py $(OPTIONS)

fuzz: setup
	PYTHONPATH=tests "$(BIN)/python" -m support.fuzzer $(if $(CASES),--cases "$(CASES)") \
	    $(if $(SECONDS),--seconds "$(SECONDS)") $(if $(SEED),--seed "$(SEED)") \
	    $(if $(JOBS),--jobs "$(JOBS)") $(if $(FAMILY),--family "$(FAMILY)") \
	    $(if $(REPLAY),--replay "$(REPLAY)")

# A strict editable install is a tree of links in build/, so it is redone when files come or go.
setup: .venv/bin/uv
	@set -e; \
	state=$$({ pwd; echo $(TORCH); cat pyproject.toml constraints.txt; \
	           find $(PACKAGES) -type f ! -name '*.pyc' | sort; } | cksum); \
	if [ "$$state" != "$$(cat .venv/installed 2>/dev/null)" ] || [ ! -d build ]; then \
	    echo "Installing fusetune and its dependencies into .venv"; \
	    "$(BIN)/uv" pip install --quiet --python "$(BIN)/python" --constraints constraints.txt \
	        --compile-bytecode --reinstall-package fusetune --editable '.[dev,$(EXTRAS)]'; \
	    "$(BIN)/python" -m pip install --quiet --disable-pip-version-check \
	        --constraint constraints.txt $(TORCH); \
	    echo "$$state" > .venv/installed; \
	fi

# Pins the newest versions that pyproject.toml allows.
constraints: .venv/bin/uv
	"$(BIN)/uv" pip compile --quiet --upgrade --universal --python-version 3.11 \
	    --extra dev --extra mlir --extra cluster --extra postgres \
	    --fork-strategy fewest --no-annotate \
	    --custom-compile-command 'make constraints' -o constraints.txt pyproject.toml

.venv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo "fusetune needs Python 3.11 or newer: run make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
