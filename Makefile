PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs trials bench pin

demo: .venv/product
	$(BIN)/kinhash demo

test: .venv/development
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/development
	$(BIN)/mkdocs build --strict

# The slow tests, among them a hundred kills and a year of syncs.
trials: .venv/development
	KINHASH_SLOW=1 KINHASH_KILL_TRIALS=20 $(BIN)/pytest -n auto -m slow

# TOPICS="hamming read" runs only those of benchmarks/speed_*.py.
bench: .venv-bench/peers
	.venv-bench/bin/python benchmarks/harness.py $(TOPICS)

# Writes the newest versions that pyproject.toml allows to constraints.txt.
pin:
	$(PYTHON) -m venv --clear .venv-pin
	.venv-pin/bin/pip install --quiet --editable '.[dev]'
	.venv-pin/bin/pip list --format freeze --exclude kinhash --exclude pip --exclude setuptools > constraints.txt

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/development: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/product

# The peers get an environment of their own, since LensKit brings PyTorch.
.venv-bench/peers: pyproject.toml benchmarks/peers.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --requirement benchmarks/peers.txt --editable '.[dask]'
	touch $@
