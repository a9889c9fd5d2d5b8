PYTHON ?= python3
BIN := .venv/bin
# A file's tests share servers, so they stay in one process.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-slow test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check --editable '.[test]'
	touch $@

demo: install
	$(BIN)/taggant demo

test: install
	$(PYTEST)

# Every fault on both deployments, and the larger models.
test-slow: install
	$(PYTEST) -m slow

test-gpu: install
	$(PYTEST) -m gpu

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
