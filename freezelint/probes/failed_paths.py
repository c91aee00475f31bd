"""Makes a site of a path such as `model.visual.parameters()` once it has failed, wherever its parameters were to go."""

import ast
from types import FrameType

from freezelint.probes.paths import Paths
from freezelint.probes.program import MISSING, File, peek
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import is_model
from freezelint.records.sites import PathSite, Written


def note_failed_path(
    recording: Recording, error: BaseException, file: File, code: list[ast.AST], frame: FrameType
) -> None:
    """`code` is every node of the statement that raised the error."""
    if not isinstance(error, AttributeError):
        return
    path, uses = file.source.path, recording.trace.paths
    for node in code:
        match node:
            case ast.Call(func=ast.Attribute(attr="parameters" | "named_parameters", value=ast.Attribute() as end)):
                steps = _steps_of(end)
                span = file.span(end)
                site = PathSite(span, [], [Written(ast.unparse(end), span)], list(map(file.span, steps)))
                if not any((use.path, use.site) == (path, site.key) for use in uses):
                    _follow(recording, path, site, steps, frame)


def _steps_of(end: ast.Attribute) -> list[ast.Attribute]:
    """Each prefix, shortest first."""
    return [*_steps_of(end.value), end] if isinstance(end.value, ast.Attribute) else [end]


def _follow(recording: Recording, path: str, site: PathSite, steps: list[ast.Attribute], frame: FrameType) -> None:
    probe, uses = Paths(recording), recording.trace.paths
    for index, step in enumerate(steps):
        owner = peek(step.value, frame)
        probe.before(0, index, owner)
        if is_model(owner) and not hasattr(type(owner), step.attr) and peek(step, frame) is MISSING:
            known = len(uses)
            probe.attribute(0, path, site, index, step.attr)
            for use in uses[known:]:
                use.found = site
            return
