"""Tags name the role of a tensor, and stand wherever a pattern does."""

PREFIX = "tag:"
INFERRED = ("weight", "bias", "norm", "embedding", "computed")
Tags = dict[str, list[str]]
"""For each tag, without its prefix, the names of the tensors that carry it."""


def tags_in(pattern: str) -> list[str]:
    """The tags of `tag:bias|tag:norm`. Empty if any part is not a tag."""
    parts = pattern.split("|")
    return [part.removeprefix(PREFIX) for part in parts] if all(part.startswith(PREFIX) for part in parts) else []
