"""Compares what is frozen across replicas that share their gradients (FZ404).

Ranks talk through the job's key-value store and never through a collective, which would hang if one of them were
not guarded, had stopped, or took a different number of steps.
"""

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from freezelint.locations import Location
from freezelint.probes import flags
from freezelint.probes.snapshot import describe
from freezelint.runtime.flat_parameters import real_names
from freezelint.runtime.inventory import Inventory, Slot
from freezelint.runtime.replicas import sharing_ranks
from freezelint.runtime.violations import Violation, brief_list, when

_PATIENCE = 10
"""Seconds to wait for a neighbour. One that lets them pass is not waited for again."""
_MOST_REMEMBERED = 40
Picture = dict[str, list[list[int]]]
"""For each kind of model, the positions of the frozen parameters in each instance."""


class Link:
    """A private corner of the default process group's store."""

    def __init__(self, name: str) -> None:
        distributed = torch.distributed
        self.rank = distributed.get_rank()
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self.store = distributed.PrefixStore(
            f"freezelint/{attempt}/{name}", distributed.distributed_c10d._get_default_store()
        )

    @staticmethod
    def is_possible() -> bool:
        distributed = torch.distributed
        if not distributed.is_available() or not distributed.is_initialized():
            return False
        return distributed.get_world_size() > 1 and distributed.get_backend() != "fake"

    def put(self, key: str, value: Any) -> None:
        self.store.set(key, json.dumps(value))

    def get(self, key: str) -> Any:
        return json.loads(self.store.get(key)) if self.store.check([key]) else None


class Agreement:
    """Each rank publishes when its flags changed, and holds that against the replicas on either side of it."""

    def __init__(self, inventory: Inventory, frozen_at: Callable[[Slot], Location | None], name: str) -> None:
        self._inventory, self._frozen_at, self._name = inventory, frozen_at, name
        self._link: Link | None = None
        self._is_over = False
        self._neighbours: dict[int, bool] = {}
        """Whether each is worth waiting for."""
        self._timeline: list[tuple[int, str]] = []
        self._pictures: dict[str, Picture] = {}
        self._names: dict[str, list[list[str]]] = {}
        """For each kind of model, the real names of each parameter."""
        self._compared: set[tuple[str, str]] = set()
        self._last_exchange = 0

    def at_step(self, step: int, has_changed: bool, is_last: bool = False) -> list[Violation]:
        if self._is_over or (self._link is None and not Link.is_possible()):
            return []
        try:
            return self._at_step(step, has_changed, is_last)
        except RuntimeError:  # The store has gone, with the rank that kept it.
            self._is_over = True
            return []

    def _at_step(self, step: int, has_changed: bool, is_last: bool) -> list[Violation]:
        if self._link is None:
            # Guards are numbered in the order in which a rank opens them.
            counter = Link(self._name)
            self._link = Link(f"{self._name}/{counter.store.add(f'opened/{counter.rank}', 1)}")
        link, waits = self._link, not self._timeline or step <= 1 or is_last
        if has_changed or not self._timeline:
            self._note(link, step)
        if not waits and step > 64 and step % 16:
            return []
        # Under DDP a neighbour has certainly published the last exchange, so all ranks see the same at this one.
        through, self._last_exchange = step if waits else self._last_exchange, step
        link.put(f"rank/{link.rank}", {"step": step, "is_last": is_last, "timeline": self._timeline})
        for rank in self._neighbours:
            theirs = self._record_of(link, rank, step if waits else None, is_last)
            if theirs and (found := self._compare(link, rank, theirs["timeline"], min(through, theirs["step"]))):
                self._is_over = True
                return [found]
        return []

    def _record_of(self, link: Link, rank: int, step: int | None, is_last: bool) -> Any:
        deadline = time.monotonic() + _PATIENCE
        while True:
            record = link.get(f"rank/{rank}")
            has_arrived = record and (record["is_last"] or record["step"] >= (step or 0) + is_last)
            if step is None or has_arrived or not self._neighbours[rank]:
                return record
            self._neighbours[rank] = time.monotonic() < deadline
            time.sleep(0.005)

    def _note(self, link: Link, step: int) -> None:
        picture: Picture = {}
        frozen_slots: list[tuple[str, Any]] = []
        shared = sharing_ranks(self._inventory.models)
        for model in self._inventory.models:
            replicated = [(name, tensor) for name, tensor in model.named_parameters() if id(tensor) in shared]
            groups = sorted({shared[id(tensor)] for _, tensor in replicated})
            for ranks in groups:
                for side in (-1, 1):
                    self._neighbours.setdefault(ranks[(ranks.index(link.rank) + side) % len(ranks)], True)
            named = [(name, self._inventory.by_tensor.get(id(tensor))) for name, tensor in replicated]
            names = [name for name, _ in named]
            kind = _digest([describe(model), names, groups])
            self._names[kind] = [real_names(name, tensor) for name, tensor in replicated]
            frozen = [index for index, (_, slot) in enumerate(named) if slot and not slot.trainable]
            picture.setdefault(kind, []).append(frozen)
            frozen_slots += [(self._names[kind][index][0], named[index][1]) for index in frozen]
        digest = _digest({kind: sorted(instances) for kind, instances in picture.items()})
        if digest not in self._pictures:
            places = {name: (at.path, at.span.line) for name, slot in frozen_slots if (at := self._frozen_at(slot))}
            link.put(f"places/{digest}", places)
            link.put(f"picture/{digest}", picture)
        if not self._timeline or self._timeline[-1][1] != digest:
            self._timeline = [*self._timeline[-_MOST_REMEMBERED:], (step, digest)]
        self._pictures = {known: self._pictures.get(known, picture) for _, known in self._timeline}

    def _compare(self, link: Link, rank: int, timeline: list[tuple[int, str]], through: int) -> Violation | None:
        start = max(self._timeline[0][0], timeline[0][0])
        for step in sorted({step for step, _ in (*self._timeline, *timeline) if start <= step <= through}):
            mine, theirs = ([digest for at, digest in each if at <= step][-1] for each in (self._timeline, timeline))
            if mine != theirs and (mine, theirs) not in self._compared:
                self._compared.add((mine, theirs))
                pictures = {link.rank: self._pictures[mine], rank: link.get(f"picture/{theirs}")}
                if found := self._difference(link, step, pictures, {link.rank: mine, rank: theirs}):
                    return found
        return None

    def _difference(
        self, link: Link, step: int, pictures: dict[int, Picture], digests: dict[int, str]
    ) -> Violation | None:
        """Models that only one rank has are no disagreement."""
        low, high = sorted(pictures)
        for kind in sorted(pictures[low].keys() & pictures[high].keys()):
            left, right = (Counter(map(frozenset, pictures[rank][kind])) for rank in (low, high))
            if left - right and right - left:
                ours, others = next(iter(left - right)), next(iter(right - left))
                frozen_on, trained_on, indexes = (
                    (low, high, ours - others) if ours - others else (high, low, others - ours)
                )
                names = [name for index in sorted(indexes) for name in self._names[kind][index]]
                known = link.get(f"places/{digests[frozen_on]}")
                places = (Location.of_line(*known[name]) for name in names if name in known)
                subject = f"{brief_list(names)} {'is' if len(names) == 1 else 'are'}"
                return Violation(
                    "FZ404",
                    next(places, None) or flags.here(),
                    f"{subject} frozen on rank {frozen_on} and trainable on rank {trained_on} {when(step)}",
                    [
                        "the ranks train different models, or wait for each other's gradients for ever",
                        "likely cause: a freeze inside `if rank == 0`, or one that depends on chance or a local metric",
                    ],
                    names=names,
                    step=step,
                )
        return None


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()
