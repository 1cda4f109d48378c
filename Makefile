PYTHON ?= python3
BIN := .venv/bin
FAULTS := tests/operations/test_faults.py
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run install test test-faults test-sqlite test-postgresql lint typecheck format check migrate

run: .venv/.service
	$(BIN)/fitserve serve --example $(ARGS)

install: .venv/.tools

# Side by side, since many tests wait for processes; and with no threads that spin as they wait.
test: export OMP_WAIT_POLICY = passive
test: export OPENBLAS_THREAD_TIMEOUT = 16
test: install .venv/.clients
	$(BIN)/python -m compileall -q app
	$(BIN)/python -c 'import fitserve.api.app, fitserve.worker.child'
	$(MAKE) test-faults
	$(MAKE) --jobs 2 test-sqlite test-postgresql

# Apart, since their load lasts as long as they do, and other tests would draw that out.
test-faults: install
	$(BIN)/pytest --numprocesses 2 $(FAULTS)

test-sqlite: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --ignore $(FAULTS) $(ARGS)

test-postgresql: install
	$(BIN)/pytest --postgresql -p no:cacheprovider $(ARGS) > .venv/postgresql.log; \
	  status=$$?; cat .venv/postgresql.log; exit $$status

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
