"""wandb stays unloaded, but scripts hand it their settings and read them back from `wandb.config`."""

from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, doubt_of

_LEFT_OUT = Doubt("it depends on wandb, which a rehearsal leaves out")


class _Config(dict[str, Any]):
    """A key that the script did not set may come from a sweep."""

    def __missing__(self, key: str) -> Any:
        return StandIn(_LEFT_OUT, False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, settings: Any = None, **options: Any) -> None:  # type: ignore[override]
        if not doubt_of(settings):
            super().update(settings if hasattr(settings, "keys") else getattr(settings, "__dict__", {}))


def install(rehearsal: Rehearsal) -> None:
    def init(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        run = StandIn(_LEFT_OUT, False)
        if kwargs.get("config") is not None and not doubt_of(kwargs["config"]):
            config = _Config()
            config.update(kwargs["config"])
            for owner in (run, rehearsal.unloaded.get("wandb", run)):
                vars(owner)["config"] = config
        return run

    rehearsal.replace_calls("wandb.init", init)
