# `make demo` and `make test` work on a fresh clone: each installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-lowest test-wheels test-aarch64 test-compose test-podman test-all lint protos

demo: $(VENV)/.cpu
	$(BIN)/roadcast demo $(ARGS)

# The quick tests. They need no torch.
test: $(VENV)/.dev
	$(BIN)/pytest -m "not slow" $(ARGS)

test-slow: $(VENV)/.train
	$(BIN)/pytest -m slow $(ARGS)

# Builds the image and runs docker-compose.yml. `test-podman` does so where no image can be pulled.
test-compose: $(VENV)/.dev
	$(BIN)/pytest tests/deploy/containers.py $(ARGS)

test-lowest test-wheels test-aarch64 test-podman: test-%: $(VENV)/.dev
	PATH="$$PATH:$(abspath $(BIN))" .ci/$* $(ARGS)

test-all: test test-slow test-lowest test-wheels

lint: $(VENV)/.train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# For what Python 3.10 lacks. Less strict, since the stubs of a newer NumPy lose types there.
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any --no-warn-unused-ignores
	$(BIN)/lint-imports

protos:
	protos/generate.sh

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.cpu: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[cpu]'
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[cpu,dev]'
	touch $@

$(VENV)/.train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[cpu,dev,train]'
	touch $@
