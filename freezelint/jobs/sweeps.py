"""Tells the jobs of a sweep that differ only in what cannot change which parts train, and can share a rehearsal."""

import re
from dataclasses import replace

from freezelint.records.job import Job

_INCIDENTAL = re.compile(
    r"(\w+_)?(seed|lr|learning_rate|batch_size|port)|(run|wandb_run|wandb|job)_name|gpu(_ids?)?"
    r"|(output|out|save|log|logging)_(dir|path)"
)
_RATE = re.compile(r"0?\.0\d+|[\d.]+[eE]-\d+")
_ZERO = re.compile(r"0*\.?0*")


def without_incidentals(job: Job) -> Job:
    """A rate of zero is kept, since scripts take it for a freeze."""
    if not job.is_launched:
        return job
    arguments = []
    for previous, word in zip(["", *job.arguments], job.arguments, strict=False):
        name, sign, value = word.partition("=")
        if not sign:
            name, value = previous if previous.startswith("--") and not word.startswith("-") else "", word
        identifier = name.lstrip("-+").rpartition(".")[2].replace("-", "_")
        is_rate_of_zero = {"lr", "rate"}.intersection(identifier.split("_")) and _ZERO.fullmatch(value)
        is_rate_of_a_part = identifier.startswith("lr_") and _RATE.fullmatch(value)
        is_incidental = is_rate_of_a_part or _INCIDENTAL.fullmatch(identifier)
        is_kept = not is_incidental or is_rate_of_zero or any(each in word for each in job.unknown)
        arguments.append(word if is_kept else word.removesuffix(value))
    return replace(job, arguments=arguments)
