PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test

# The example has a planted mistake, so the demo succeeds only if the check exits with 1.
demo: $(READY)
	$(BIN)/freezelint check --offline --python $(BIN)/python examples/demo/train.py; test $$? -eq 1

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# One pip call, so that torch and torchvision are resolved as a matching pair.
$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[torch,dev]"
	touch $@
