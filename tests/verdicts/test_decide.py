"""Each row of the table, and the order of the rows."""

import itertools
import subprocess
import sys

import pytest

from freezelint.records.certainty import Basis, Doubt
from freezelint.verdicts.decide import Observation, decide

JOB, HINTED, EXPLORED, BORROWED = Basis.REQUESTED, Basis.HINTED, Basis.EXPLORED, Basis.BORROWED
DOUBT = Doubt("a package is missing")


def match(basis, **facts):
    return Observation(basis, matches=3, **facts)


def miss(basis, **facts):
    """Beside a pattern that matches, unless the facts say otherwise."""
    return Observation(basis, **{"has_live_sibling": True, **facts})


def alone(basis, **facts):
    return miss(basis, has_live_sibling=False, **facts)


ROWS = {
    "a job's whole list selects nothing": ([alone(JOB)], (1, "dead", "error")),
    "though another job matches": ([alone(JOB), match(JOB)], (1, "dead", "error")),
    "while that has no effect": ([alone(JOB, has_effect=False)], (1, "dead", "warning")),
    "a match in a job": ([match(JOB)], (2, "matched", None)),
    "a match in a model that is in doubt": ([match(EXPLORED, doubt=DOUBT)], (2, "matched", None)),
    "a match that only a job lacks": ([miss(JOB), match(EXPLORED)], (2, "spare", "note")),
    "a match that an explored model lacks": ([match(JOB), alone(EXPLORED)], (2, "matched", None)),
    "a match that one hinted model lacks": ([match(HINTED), alone(HINTED)], (2, "matched", None)),
    "a match that a doubtful job lacks": ([alone(JOB, doubt=DOUBT), match(HINTED)], (2, "matched", None)),
    "a harmless miss": ([alone(JOB, harmless="it only logs")], (3, "spare", "note")),
    "a miss that is harmless in any model": ([miss(BORROWED, harmless="it only logs")], (3, "spare", "note")),
    "a miss in a job": ([miss(JOB)], (4, "dead", "error")),
    "of a part that the project can build": ([miss(JOB, buildable=DOUBT)], (4, "dead", "error")),
    "that is harmless in another model": ([miss(JOB), miss(EXPLORED, harmless="covered")], (4, "dead", "error")),
    "that matches on a borrowed model": ([miss(JOB), match(BORROWED)], (4, "dead", "error")),
    "that has no effect yet": ([miss(JOB, has_effect=False)], (4, "dead", "warning")),
    "a miss under other options": ([alone(EXPLORED)], (5, "dead", "error")),
    "a miss in a hinted model": ([miss(HINTED), match(BORROWED)], (5, "dead", "error")),
    "a match on a borrowed model": ([match(BORROWED), alone(EXPLORED, buildable=DOUBT)], (6, "matched", None)),
    "a suspect miss on a borrowed model": ([miss(BORROWED, is_suspect=True)], (7, "unverified", "warning")),
    "a suspect miss in doubt": ([miss(JOB, doubt=DOUBT, is_suspect=True)], (7, "unverified", "warning")),
    "a miss on a borrowed model": ([alone(BORROWED)], (8, "unverified", "note")),
    "a part that other options may build": ([alone(EXPLORED, buildable=DOUBT)], (8, "unverified", "note")),
    "no model": ([Observation(None, doubt=DOUBT)], (8, "unverified", "note")),
}


@pytest.mark.parametrize("case", ROWS)
def test_row(case):
    observations, expected = ROWS[case]
    for order in itertools.permutations(observations):
        decision = decide(order)
        assert (decision.row, decision.verdict, decision.severity) == expected


@pytest.mark.parametrize("case", [case for case, (_, expected) in ROWS.items() if expected[1] == "dead"])
@pytest.mark.parametrize("basis", [*Basis, None])
def test_a_further_run_in_doubt_hides_no_certain_miss(case, basis):
    observations, expected = ROWS[case]
    decision = decide([Observation(basis, doubt=DOUBT, is_suspect=True), *observations])
    assert (decision.row, decision.verdict, decision.severity) == expected


def test_the_strongest_match_is_the_one_shown():
    assert decide([match(EXPLORED), match(JOB, doubt=DOUBT), match(JOB)]).deciding == match(JOB)


def test_the_table_needs_no_torch():
    code = "import sys, freezelint.verdicts.observe; assert not {'torch', 'libcst'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
