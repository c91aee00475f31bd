"""Tells when a miss may only mean that a real run hands the site another object: a wrapper, or a fuller build."""

import re
from dataclasses import replace

from freezelint.locations import Location
from freezelint.rules.evidence import Evidence, Run
from freezelint.rules.trials import Trial
from freezelint.sites import NameTest
from freezelint.source import PYTHON_SUFFIXES
from freezelint.trace import Doubt

_GETS_A_PART = r"(?:\s*:[^=\n]+|(?:,\s*[\w.]+)+(?= =))?\s*=\s*"
_NO_PART = r"(?![=\s\d\"'\[{-]|None\b|True\b|False\b|(?:self\.)?(?:args|opts?|cfg|config|hparams)\.\w+\s*$)"


def doubt_about_pattern(evidence: Evidence, trial: Trial) -> Doubt | None:
    """For a pattern that no run has found a match for."""
    meeting, site = trial.meeting, trial.meeting.site
    is_one_of_many = isinstance(site, NameTest) and (
        meeting.run.is_alone or site.purpose == "select" or any(sibling.hits for sibling in meeting.siblings)
    )
    is_for_any_config = meeting.run.config not in ("", trial.location.path) and trial.location.path.endswith(".py")
    if not meeting.use.is_assumed and not (meeting.run.is_changed and is_one_of_many) and not is_for_any_config:
        return None
    model = f"the hinted {meeting.tree.model}" if meeting.use.is_assumed else meeting.tree.model + meeting.run.condition
    pieces = {piece for name in meeting.tree.names("all") for piece in name.split(".")}
    text = " ".join(pieces)
    absent = [word for word in re.findall(r"[A-Za-z_]\w*", trial.text) if word not in text]
    doubts = [doubt_about_part(evidence, model, word) for word in absent]
    if absent or not meeting.use.is_assumed:
        return with_remedy(meeting.run, doubts[0]) if doubts and all(doubts) else None
    if trial.text in pieces and any(step[0] in ("index", "slice") for step in getattr(site, "steps", None) or ()):
        return Doubt(f"{model} has it at another depth, which a wrapper would change")
    return None


def with_remedy(run: Run, doubt: Doubt | None) -> Doubt | None:
    """Options that the user gives are binding, and a hint may name several models."""
    if doubt and run.hints:
        return replace(doubt, needs="models", detail="\n".join(run.hints))
    return replace(run.trace.as_hint, reason=doubt.reason) if doubt and run.trace.as_hint else doubt


def doubt_about_part(evidence: Evidence, model: str, word: str) -> Doubt | None:
    """A pattern may spell only a piece of a part's name, as `lora` does for `self.lora_A`."""
    longer = rf"(?:\w+_)?{re.escape(word)}\w*"
    makes = re.compile(
        rf"\.{re.escape(word)}{_GETS_A_PART}{_NO_PART}|\.{longer}{_GETS_A_PART}(?:\w+\.)*[A-Z]\w*\("
        rf"""|(?:add_module|register_\w+|setattr)\([^\n"']*["']{longer}|dict\[["']{longer}["']\]\s*=(?!=)""",
        re.MULTILINE,
    )
    sources = [evidence.source(path) for path in evidence.project_files() if path.endswith(PYTHON_SUFFIXES)]
    for source in sources:
        if word in source.text and (found := makes.search(source.text)):
            place = Location.of_line(source.path, source.text.count("\n", 0, found.start()) + 1)
            return Doubt(f"{model} lacks {word}, which the project's code adds at {place}")
    has_peft = word.lower().startswith("lora") and any("peft" in source.text for source in sources)
    return Doubt(f"{model} lacks {word}, which PEFT adds") if has_peft else None
