PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: run install test lint typecheck format check migrate

run: .venv/.service
	$(BIN)/fitserve serve --example $(ARGS)

install: .venv/.tools

test: install .venv/.clients
	$(BIN)/python -m compileall -q app
	$(PYTEST) $(ARGS)
	$(PYTEST) --postgresql $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

typecheck: install
	$(BIN)/mypy

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

check: test lint typecheck

migrate: .venv/.service
	$(BIN)/fitserve migrate

.venv/.service: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fitserve needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing into .venv, which takes a minute the first time."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/.tools: .venv/.service
	$(INSTALL) --editable '.[dev]'
	@touch $@

# Where these cannot be installed, the tests that need them skip.
.venv/.clients: tests/clients/requirements.txt | .venv/.service
	$(BIN)/python -m venv .venv/clients
	.venv/clients/bin/pip install --quiet --no-compile --requirement $< || rm -r .venv/clients
	@touch $@
