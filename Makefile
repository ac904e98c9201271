PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark docs
.PRECIOUS: $(VENV)/with-%

demo: $(VENV)/with-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/with-benchmark
	$(BIN)/python -m benchmarks

docs: $(VENV)/with-demo
	$(BIN)/python docs/build_api.py > docs/api.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A marker for each extra that is installed.
$(VENV)/with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@
