PYTHON ?= python3
# The release that the tests and the figures use. Any torch from 2.11 on will do: make TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test docs format

demo: .venv/installed
	$(BIN)/dawnsi demo --overwrite

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@
