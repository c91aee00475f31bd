"""`deepspeed` and `torch.distributed.launch` put `--local_rank=N` right after what they start."""

_OPTIONS = ("--local_rank", "--local-rank")


def split_rank(words: list[str]) -> tuple[list[str], list[str]]:
    """That option, if the words start with it, and the rest."""
    option, has_value, _ = words[0].partition("=") if words else ("", "", "")
    end = 0 if option not in _OPTIONS else 1 if has_value else 2
    return words[:end], words[end:]
