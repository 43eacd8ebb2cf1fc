PYTHON ?= python3
SEED ?= 1
# Processes that run tests side by side. Each has at most one cluster at a time.
LANES ?= 4
OLDEST_KUBERNETES := 1.30.3
NEWEST_KUBERNETES := 1.37.3
VERSION ?= $(NEWEST_KUBERNETES)
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet --constraint constraints.txt
IN_LANES := --numprocesses=$(LANES) --dist=loadgroup --no-loadscope-reorder --durations=40

# The tests start hundreds of our processes, and each would compile our sources again.
unexport PYTHONDONTWRITEBYTECODE

LIMITER := vendors/nvidia/limits/libvgpu-x86_64.so
KIT := build/gpu-kit

.PHONY: demo test tiers test-all test-matrix kubernetes gpu-kit test-gpu bench bench-packing bench-waits bench-emptying bench-limiter bench-mig bench-topology chaos lint style types protos constraints clean

# Pass flags like this: make demo ARGS="--keep -f pods.yaml"
demo: .venv/.lab
	@$(BIN)/slicewise demo $(ARGS)

# Every tier once, with mypy beside them. With ARGS, only those tests, in one process.
test: style
	@$(MAKE) --no-print-directory --jobs=2 types tiers

tiers: .venv/.dev $(LIMITER)
	$(BIN)/pytest -m "not matrix" $(or $(ARGS),$(IN_LANES))

test-all: test test-matrix

# What needs Go or QEMU, and then the oldest and the newest Kubernetes that we support.
test-matrix: .venv/.dev $(LIMITER)
	$(BIN)/pytest -m matrix
	SLICEWISE_KUBERNETES=$(OLDEST_KUBERNETES) $(BIN)/pytest -m "not matrix" $(IN_LANES) tests/integration
	newest=$$($(BIN)/python -m lab._build_kubernetes $(NEWEST_KUBERNETES)) && \
	SLICEWISE_KUBERNETES=$$newest $(BIN)/pytest -m "not matrix" $(IN_LANES) tests/integration tests/dra tests/e2e

# Builds a release that conda-forge lacks, with Go, and prints the folder to put in $SLICEWISE_KUBERNETES.
kubernetes: .venv/.lab
	@$(BIN)/python -m lab._build_kubernetes $(VERSION)

# One folder for a GPU machine that has only Python and a driver.
gpu-kit: .venv/.dev $(LIMITER)
	$(BIN)/python -m tests.gpu.kit $(KIT)

# On a real driver, with $(PYTHON) as it is. It needs the network only if the kit is out of date.
test-gpu: $(KIT)/run
	PYTHON=$(PYTHON) $(KIT)/run $(ARGS)

$(KIT)/run: $(shell find limiter protocol slicewise vendors tests/gpu tests/fake_cuda -name '*.py' -o -name '*.[ch]') tests/memory_contract.py
	$(MAKE) gpu-kit

# Compare like this: make bench ARGS="--compare 'NAME=PROGRAM --listen {address}'"
bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.in_process
	$(BIN)/python -m benchmarks.claims

# On the traces in a folder: make bench-packing ARGS=FOLDER
bench-packing: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.packing $(ARGS)

# On a trace of jobs: make bench-waits ARGS=JOBS.csv
bench-waits: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.waits $(ARGS)

# On the traces in a folder: make bench-emptying ARGS=FOLDER
bench-emptying: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.emptying $(ARGS)

bench-limiter: .venv/.dev $(LIMITER)
	$(BIN)/python -m benchmarks.limiter

bench-mig: .venv/.dev
	$(BIN)/python -m benchmarks.mig

bench-topology: .venv/.dev
	$(BIN)/python -m benchmarks.topology

$(LIMITER): $(wildcard limiter/*/*.[ch]) limiter/build.py | .venv/.dev
	$(BIN)/python limiter/build.py

# The long soak. `make test` has a short one.
chaos: .venv/.dev $(LIMITER)
	CHAOS_SEED=$(SEED) $(BIN)/pytest tests/chaos/long_soak.py --capture=no

lint: style types

style: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror limiter/*/*.[ch] tests/*/*.[ch]
	$(BIN)/lint-imports --no-logo

types: .venv/.dev
	nice $(BIN)/mypy
	nice $(BIN)/mypy limiter/build.py benchmarks/*.py --follow-imports=silent --allow-untyped-calls

protos: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. deviceplugin/kubelet.proto deviceplugin/dra.proto

constraints: clean .venv/.made
	$(BIN)/python -m pip install --quiet --editable '.[lab,dev]'
	{ head -n 1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable; } > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

clean:
	rm -rf .venv .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

.venv/.made:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.lab: .venv/.made pyproject.toml constraints.txt
	$(PIP) --editable '.[lab]'
	@touch $@

.venv/.dev: .venv/.made pyproject.toml constraints.txt
	$(PIP) --editable '.[lab,dev]'
	@touch $@ .venv/.lab
