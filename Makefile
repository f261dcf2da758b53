# Each target sets up what it needs in .venv, from python3 alone.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint pytest docs survey bench

demo: .venv/has-ppl
	$(BIN)/ppl demo

# Many tests start a process, which should find bytecode. Idle BLAS threads spin, and would slow the other worker.
unexport PYTHONDONTWRITEBYTECODE
pytest: export OPENBLAS_THREAD_TIMEOUT = 4

test:
	$(MAKE) --jobs=2 lint pytest

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/has-dev
	$(BIN)/pytest

docs: .venv/has-docs
	$(BIN)/python tools/build_manual.py
	$(BIN)/zensical build --clean --strict

# The slow tests, hard data on every gallery model, and random programs by every method. About 25 minutes.
survey: .venv/has-dev
	$(BIN)/pytest -m slow
	cd tests && ../$(BIN)/python -m helpers.hard_data
	cd tests && ../$(BIN)/python -m helpers.survey 2000

# make bench DATA=folder ONLY="mixture topics"
bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data "$(DATA)") $(ONLY)

.venv/has-pip:
	$(PYTHON) -m venv .venv
	touch $@

.venv/has-ppl: pyproject.toml .venv/has-pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-dev .venv/has-docs .venv/has-bench: .venv/has-%: pyproject.toml .venv/has-pip
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
