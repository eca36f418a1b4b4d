PYTHON ?= python$(shell cat .python-version)
PEER_PYTHON ?= python3.12
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: install demo test lint docs affinitree

install: .venv/.installed

# The demo's part comes as wheels alone. BlueSky and SuperSuit's tinyscaler are built from source.
.venv/.wheels: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(PIP) -e ".[rllib,flight,bench]"
	touch $@

.venv/.installed: .venv/.wheels
	$(PIP) -e ".[all,dev]"
	touch $@

demo: .venv/.wheels
	$(BIN)/cavok train sector-a

test: install
	$(BIN)/python -m pytest -n logical --maxprocesses 4 --dist loadfile $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(PIP) -e ".[docs]"
	$(BIN)/python scripts/generate_cli_reference.py > docs/reference/cli.md
	$(BIN)/zensical build --clean --strict

# A peer for the benchmarks. It has no wheels past Python 3.12, so it gets an environment of its own.
affinitree:
	$(PEER_PYTHON) -m venv .venv/affinitree
	.venv/affinitree/bin/python -m pip install --quiet affinitree==0.23.0
