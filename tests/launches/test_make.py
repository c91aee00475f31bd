"""A Makefile's recipes give the arguments that make passes."""

import os
import shutil
import subprocess

import pytest
from launching import arguments_of, launches_of, written

MAKEFILE = """\
PYTHON ?= python
SIZE ?= small
SIZE ?= large
LATE = $(TARGETS)
TARGETS := q_proj,v_prj# why
FLAGS = --a 1 \\
        --b ${SIZE}
FLAGS += --c
export SEED = 3
include more.mk
ifeq ($(SIZE),large)
  RANK = 64
else ifdef SEED
  RANK = 8
else
  RANK = 0
endif

define fit
	$(PYTHON) train.py --called $(1)
endef

.PHONY: one two three
one: ## It's the first
	@$(PYTHON) train.py --targets $(LATE) \\
		$(FLAGS) $(RANK) $$SEED $(MORE) $(if $(UNSET),--x,--y)
	-A=1; for m in a b; do $(PYTHON) train.py $$m $$A; done
	$(PYTHON) train.py $${A:-gone}

two three: SIZE = huge
two three: train.py
	$(PYTHON) $< $@ $(SIZE) $(addprefix --,d e)
	$(call fit,$@)
"""
FILES = {"more.mk": "MORE = more\n"}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_arguments_are_those_that_make_passes(tmp_path):
    found = arguments_of(tmp_path, MAKEFILE, "Makefile", FILES)
    command = ["make", "-s", "PYTHON=echo", "one", "two", "three"]
    output = subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, text=True)
    assert found == [line.split()[1:] for line in output.splitlines()]


def test_a_pattern_is_placed_at_its_variable_and_the_launch_at_its_recipe(tmp_path):
    launch = launches_of(tmp_path, MAKEFILE.replace("\n", "\r\n"), "Makefile", FILES)[0]
    place = launch.arguments[1].place_of(7, 12)
    assert (place.span.line, written(place), launch.found_at.span.line) == (5, "v_prj", 25)


def test_one_shell_for_a_whole_recipe(tmp_path):
    assert arguments_of(tmp_path, ".ONESHELL:\na:\n\t@A=1\n\tpython train.py $$A\n", "Makefile") == [["1"]]


def test_a_variable_for_the_command_line_is_unknown(tmp_path):
    (launch,) = launches_of(tmp_path, "A = $(A)\na:\n\tpython train.py $(CONFIG) $(A)\n", "Makefile")
    assert [(word.text, word.is_known) for word in launch.arguments] == [("$(CONFIG)", False), ("$(A)", False)]
