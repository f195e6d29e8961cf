PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null \
	&& echo $$name && break; done)
BIN := .venv/bin

.PHONY: run test lint bench quality

run: .venv/installed
	$(BIN)/python train.py

# Many tests start Python, and each would compile the source where PYTHONDONTWRITEBYTECODE is set.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q feedline
	$(BIN)/python -m pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed

quality: .venv/installed-dev
	$(BIN)/python -m benchmarks.quality

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "feedline needs Python 3.11, 3.12 or 3.13. Install one, or name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@ .venv/installed
