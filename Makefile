PYTHON ?= python3
BIN := .venv/bin
OUTPUT ?= runs/$(if $(IMAGES),photos,demo)
# A command to run the tests under, such as one that takes the network away.
WRAP ?=

.PHONY: install demo test lint bench models

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
ifdef IMAGES
	$(BIN)/lsegment segment "$$IMAGES" --output "$(OUTPUT)" --overwrite
else
	$(BIN)/lsegment demo --output "$(OUTPUT)"
endif

# The tests read these from the hub's cache, so they need no network themselves.
models: install
	$(BIN)/python tests/fetch_models.py

test: models
	OMP_NUM_THREADS=1 $(WRAP) $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# SAMPLE=folder adds the rows on photographs; ROWS="selection start" picks groups.
bench: models
	$(WRAP) $(BIN)/python -m benchmarks.speed $(if $(SAMPLE),--sample "$(SAMPLE)") $(ROWS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
