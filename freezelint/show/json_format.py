"""`show --output-format json`. Its keys are a contract: add to them, never change one."""

import json
from dataclasses import asdict
from typing import Any

from freezelint.locations import Location
from freezelint.names.folding import fold
from freezelint.report.places import Places, relative
from freezelint.show.nodes import Leaf, tally
from freezelint.show.outline import Part
from freezelint.show.stops import STOPS
from freezelint.show.views import ModelView, View


def render(views: list[View], places: Places) -> str:
    runs = [
        {
            "script": relative(view.script),
            "arguments": view.arguments,
            "hint": view.beginning.hint or None,
            "found_at": view.found_at and _position(view.found_at, places),
            "recipe": (recipe := view.beginning.recipe) and {"settings": recipe.settings, "selects": recipe.selects},
            "unverified": view.beginning.doubt and places.text(view.beginning.doubt),
            "models": [_Writer(model, places).model() for model in view.models],
        }
        for view in views
    ]
    return json.dumps({"version": 1, "runs": runs}, indent=2) + "\n"


def _position(location: Location, places: Places) -> dict[str, Any]:
    place = places.of(location)
    return {"path": place.path, "line": place.line, "cell": place.cell}


def _counts(leaves: list[Leaf]) -> dict[str, Any]:
    total = tally(leaves)
    return {
        "tensors": total.tensors,
        "parameters": total.parameters,
        "trainable": total.trainable,
        "guessed_size": total.is_guessed,
    }


class _Writer:
    def __init__(self, view: ModelView, places: Places) -> None:
        self._view, self._places = view, places
        self._positions: dict[Location, dict[str, Any]] = {}

    def model(self) -> dict[str, Any]:
        view, tree = self._view, self._view.model.tree
        optimizers = [
            {
                "class": optimizer.name,
                "built_at": self._position(optimizer.place),
                "groups": [
                    {"lr": group.learning_rate, "weight_decay": group.weight_decay} for group in optimizer.groups
                ],
            }
            for optimizer in view.start.optimizers
        ]
        match = view.match and {
            "pattern": view.match.pattern,
            "dialect": view.match.dialect,
            "names": view.match.names,
            **_counts(view.match.leaves),
            "suggestions": view.match.suggestions,
        }
        return {
            "class": tree.model,
            "built_at": self._position(tree.built_at),
            "built_from": self._places.text(tree.built_from) or None,
            "begins_at": self._position(view.start.place) if view.start.has_begun else None,
            **_counts(view.leaves),
            "parts": [self._part(part) for part in view.top.children],
            "named_parameters": [self._parameter(leaf) for leaf in view.leaves if not leaf.is_alias],
            "ties": view.ties,
            "optimizers": optimizers,
            "match": match,
            "lora_targets": None if view.lora_targets is None else list(map(asdict, view.lora_targets)),
        }

    def _part(self, part: Part) -> dict[str, Any]:
        return {
            "names": fold(node.name for node in part.nodes),
            "state": tally(part.leaves).state,
            **_counts(part.leaves),
            "stops": [stop for stop in STOPS if any(fact.stop == stop for fact in part.facts)],
            "parts": [self._part(child) for child in part.children],
        }

    def _parameter(self, leaf: Leaf) -> dict[str, Any]:
        optimizer, group = leaf.fact.group or (None, None)
        return {
            "name": leaf.name,
            "size": leaf.size,
            "guessed_size": leaf.is_guessed_size,
            "trainable": leaf.fact.trainable,
            "decided_at": self._position(leaf.fact.decided_at),
            "optimizer": optimizer,
            "group": group,
            "stop": leaf.fact.stop,
        }

    def _position(self, location: Location | None) -> dict[str, Any] | None:
        if location is not None and location not in self._positions:
            self._positions[location] = _position(location, self._places)
        return self._positions[location] if location else None
