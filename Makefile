PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OLDER := .venv-older
LIBRARIES := .venv/libraries
DEEPSPEED := .venv/deepspeed
POETRY := .venv/poetry

.PHONY: demo test test-older test-libraries test-pythons benchmarks

# The example has planted mistakes, so the demo succeeds only if the check exits with 1.
demo: $(READY)
	$(BIN)/freezelint check --offline --python $(BIN)/python examples/demo/train.py; test $$? -eq 1

# Workers write no bytecode, so without compileall each one would compile the package again.
test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q freezelint
	$(BIN)/pytest -n 2

test-older: $(OLDER)/.installed
	$(OLDER)/bin/pytest -n 2

# The training frameworks pin other versions of transformers and PEFT, so they get a folder of their own.
test-libraries: $(LIBRARIES)/.installed $(DEEPSPEED)/.installed $(POETRY)/.installed
	FREEZELINT_TEST_LIBRARIES=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$(LIBRARIES) \
		$(BIN)/pytest tests/names/test_framework_dialects.py tests/worker/test_model_libraries.py
	FREEZELINT_TEST_LIBRARIES=1 $(BIN)/pytest tests/differential
	FREEZELINT_TEST_LIBRARIES=1 PYTHONPATH=$(DEEPSPEED) $(BIN)/pytest tests/runtime/test_deepspeed.py tests/runtime/test_qlora.py
	PYTHONPATH=$(POETRY) $(BIN)/pytest tests/engine/test_interpreter.py -k poetry

# OLDEST and NEWEST name two interpreters, each with `pip install -e ".[torch]"`.
test-pythons: $(READY)
	FREEZELINT_TEST_OLDEST_PYTHON=$(OLDEST) FREEZELINT_TEST_NEWEST_PYTHON=$(NEWEST) $(BIN)/pytest tests/engine/test_other_pythons.py

benchmarks: $(READY)
	for name in check_speed jobs_speed watch_speed server_speed scan_speed scaling guard_overhead guard_scaling; do $(BIN)/python benchmarks/$$name.py || exit; done

# One pip call, so that torch and torchvision are resolved as a matching pair.
$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[torch,dev]"
	touch $@

$(OLDER)/.installed: pyproject.toml
	test -x $(OLDER)/bin/pip || $(PYTHON) -m venv $(OLDER)
	$(OLDER)/bin/python -m pip install -e ".[dev]" torch==2.9.1 torchvision==0.24.1 "transformers<5" "peft<0.18" "diffusers<0.36"
	touch $@

$(LIBRARIES)/.installed: $(READY) tests/libraries/with-dependencies.txt tests/libraries/without-dependencies.txt
	rm -rf $(LIBRARIES)
	$(BIN)/python -m pip install --no-compile --target $(LIBRARIES) -r tests/libraries/with-dependencies.txt
	$(BIN)/python -m pip install --no-compile --target $(LIBRARIES) --no-deps -r tests/libraries/without-dependencies.txt
	touch $@

$(DEEPSPEED)/.installed: $(READY) tests/libraries/deepspeed.txt
	rm -rf $(DEEPSPEED)
	$(BIN)/python -m pip install --target $(DEEPSPEED) --no-deps -r tests/libraries/deepspeed.txt
	touch $@

$(POETRY)/.installed: $(READY)
	rm -rf $(POETRY)
	$(BIN)/python -m pip install --target $(POETRY) poetry==2.5.3
	touch $@
