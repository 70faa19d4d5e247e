PYTHON ?= python3
BIN := .venv/bin
OUTPUT ?= runs/demo
# A command to run the tests under, such as one that takes the network away.
WRAP ?=

.PHONY: install demo test lint models

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	@test -n "$$IMAGES" || { echo "Name a folder of photos: make demo IMAGES=folder" >&2; exit 2; }
	$(BIN)/lsegment segment "$$IMAGES" --output "$(OUTPUT)" --overwrite

# The tests read these from the hub's cache, so they need no network themselves.
models: install
	$(BIN)/python tests/fetch_models.py

test: models
	$(WRAP) $(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
