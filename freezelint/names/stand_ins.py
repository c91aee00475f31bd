"""What a hint can say about a model that the job names and that cannot be had."""

import re
from dataclasses import replace

from freezelint.records.certainty import Doubt


def stand_in_doubt(hint: str, missing: Doubt) -> Doubt | None:
    """None where both have one name, as `/data/Llama-3.1-8B` and `unsloth/Llama-3.1-8B` do."""
    if not missing.lacks_config or _last_part(hint) == _last_part(missing.subject):
        return None
    return replace(missing, reason=f"the hint {hint} stands in for {missing.subject}, which may have other layers")


def _last_part(name: str) -> str:
    return re.split(r"[\\/]", name.rstrip("\\/"))[-1].lower()
