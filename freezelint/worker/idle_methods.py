"""Calls the methods that hold sites and that no script calls, on the objects which the script has built."""

import inspect

from freezelint.forcing import IDLE_METHODS
from freezelint.sites import Site
from freezelint.trace import Doubt
from freezelint.worker.stage import Stage

_NOT_IDLE = ("__init__", "forward")


def idle_method_of(stage: Stage, site: Site) -> str | None:
    """`Class.method`, if the script built that class."""
    is_method = len(site.scope) > 1 and site.scope[0] in stage.instances and site.scope[1] not in _NOT_IDLE
    return ".".join(site.scope[:2]) if is_method else None


def call_idle_methods(stage: Stage) -> None:
    for name in stage.job.variant.overrides.get(IDLE_METHODS, "").split():
        owner, _, attribute = name.partition(".")
        # The method may be meant for an object that was built in another way.
        stage.doubts.everything = Doubt(
            f"it matches nothing in the {owner} that is built, and no script calls {attribute}"
        )
        instance = stage.instances.get(owner)
        if inspect.isroutine(getattr(type(instance), attribute, None)):
            method = getattr(instance, attribute)
            stage.invoke(method, (), stage.options.for_parameters(method, {}))
