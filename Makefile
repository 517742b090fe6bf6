PYTHON ?= python3
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/orchestrator
LINTERS := $(CACHE)/linters/bin

.PHONY: run build setup test test-system lint

run: build
	target/release/orchestrator run examples/digits/experiment.toml

build: setup
	cargo build --release --locked

# Fetches libtorch once, and writes .cargo/config.toml so that plain cargo commands find it.
setup:
	@$(PYTHON) orchestrator/setup/libtorch.py .

test: setup
	cargo test --workspace --locked

# The tests that need root or a system package.
test-system: setup
	dpkg -s dataset-fashion-mnist >/dev/null 2>&1 || \
		(apt-get update && apt-get install -y dataset-fashion-mnist)
	cargo test --workspace --locked --test e2e -- --ignored system::

lint: setup $(LINTERS)/mypy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(LINTERS)/ruff check
	$(LINTERS)/ruff format --check
	$(LINTERS)/mypy

$(LINTERS)/mypy:
	$(PYTHON) -m venv $(CACHE)/linters
	$(LINTERS)/pip install --quiet ruff==0.17.8 mypy==2.5.0
