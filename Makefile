PYTHON ?= python3
PREFIX ?= $(HOME)/.local
DIST ?= target/dist
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
SETUP := $(PYTHON) -B orchestrator/setup
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/orchestrator
LINTERS := $(CACHE)/linters/bin
TEST_PYTHON := $(CACHE)/test-python
BENCH_PYTHON := $(CACHE)/bench-python
# What an installation holds: the three programs, the extension module and the first-party plugins.
PRODUCT := orchestrator orchestrator-engine orchestrator-loader orchestrator-python \
	$(patsubst plugins/%/Cargo.toml,orchestrator-%,$(wildcard plugins/*/Cargo.toml))
WITH_PYTHON := ORCHESTRATOR_TEST_PYTHON=$(TEST_PYTHON)/bin/python
PYTEST := $(TEST_PYTHON)/bin/python -m pytest --quiet --numprocesses=auto --dist=loadgroup
SYSTEM_PACKAGES := chromium dataset-fashion-mnist iproute2 jq procps slurm-wlm

.PHONY: run build setup install dist wheel uninstall check-cuda gpu-bundle test test-packages test-system test-cuda test-release soak bench lint

run: build
	target/release/orchestrator run examples/digits/experiment.toml

build: setup
	cargo build --release --locked $(addprefix -p ,$(PRODUCT))

# Fetches libtorch once, and writes .cargo/config.toml so that plain cargo commands find it.
setup:
	@$(SETUP) workspace

# Given BINARIES, these three pack that folder and build nothing, which suits sudo.
install: $(if $(BINARIES),,build)
	$(SETUP) install "$(or $(BINARIES),$(RELEASE))" "$(DESTDIR)$(PREFIX)"

dist: $(if $(BINARIES),,build)
	$(SETUP) dist "$(or $(BINARIES),$(RELEASE))" "$(DIST)"

wheel: $(if $(BINARIES),,build)
	$(SETUP) wheel "$(or $(BINARIES),$(RELEASE))" "$(DIST)"

uninstall:
	$(SETUP) uninstall "$(DESTDIR)$(PREFIX)"

# The Rust binaries are the same with and without CUDA; one C++ library needs its headers.
check-cuda:
	$(SETUP) check-cuda

# For a host with a GPU and PyTorch 2.11.0, but no Rust: see docs/gpus.md.
gpu-bundle: setup
	$(SETUP) gpu-bundle target/gpu-checks.tar.gz

# Many tests wait for a timeout, so more run at once than there are cores.
RUST_TEST_THREADS ?= $(shell expr $$(nproc) + 2)
export RUST_TEST_THREADS

test: setup
	cargo test --workspace --locked

test-packages:
	dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1 || \
		(apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y $(SYSTEM_PACKAGES))
	$(PYTHON) -m venv $(TEST_PYTHON)
	$(TEST_PYTHON)/bin/pip install --quiet 'setuptools<81' wheel
	$(TEST_PYTHON)/bin/pip install --quiet --no-build-isolation -r tests/requirements.txt

# The tests that need root, a system package or Python packages, and the slowest of the rest.
test-system: setup test-packages
	$(WITH_PYTHON) cargo test --workspace --locked --test e2e -- --ignored
	$(PYTEST)

# The CUDA path, on a simulated device.
test-cuda: setup test-packages
	cargo build --workspace --locked
	$(TEST_PYTHON)/bin/python -B tests/cuda/build.py
	$(PYTEST) tests/cuda

# The examples on their pretrained models, and `pip install` of this repository's last commit.
test-release: setup test-packages
	cargo build --workspace --locked
	$(PYTEST) -m release

# 1,000 kills with a native model and 100 with one in Python, each from four seeds at once: a single
# one spends most of its time waiting.
soak: setup test-packages
	cargo build --release --locked $(addprefix -p ,$(PRODUCT) test-faults test-fault-handlers)
	cargo test --workspace --locked --test e2e --no-run
	seq 4 | $(WITH_PYTHON) ORCHESTRATOR_TEST_BINARIES=$(CURDIR)/target/release \
		CHAOS_KILLS=250 CHAOS_PYTHON_KILLS=25 xargs -P4 -I{} \
		env CHAOS_SEED={} cargo test --workspace --locked --test e2e -- crashes::chaos \
		--ignored --nocapture --test-threads=1

# The peers that these compare with take about 5 GB.
bench: setup
	dpkg -s dataset-fashion-mnist >/dev/null 2>&1 || \
		(apt-get update && apt-get install -y dataset-fashion-mnist)
	cargo build --release --locked --bins --lib --examples
	$(PYTHON) -m venv $(BENCH_PYTHON)
	$(BENCH_PYTHON)/bin/pip install --quiet --compile -r benches/requirements.txt
	for name in peers hosted growth crashes saves shards data images sweeps background; do $(BENCH_PYTHON)/bin/python benches/$$name.py || exit; done

lint: setup $(LINTERS)/mypy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(LINTERS)/ruff check
	$(LINTERS)/ruff format --check
	$(LINTERS)/mypy

$(LINTERS)/mypy:
	$(PYTHON) -m venv $(CACHE)/linters
	$(LINTERS)/pip install --quiet ruff==0.17.8 mypy==2.5.0
