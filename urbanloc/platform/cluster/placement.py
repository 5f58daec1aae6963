"""The places for workers that a cluster has, as its nodes come and go."""

import logging
import math
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from urbanloc.errors import SetupError, UnavailableError
from urbanloc.platform.cluster.worker import Worker
from urbanloc.storage.stores import Stores

log = logging.getLogger(__name__)

_ACTOR_NAME = "urbanloc.worker."


@dataclass(frozen=True)
class Slot:
    """One CPU of one node, with an equal share of the node's GPUs."""

    node: str
    host: str
    rank: int
    gpus: float


class Slots:
    def __init__(self, stores: Stores, limit: int | None, urgent: bool) -> None:
        self._stores, self._limit, self._urgent = stores, limit, urgent
        self._name = f"{_ACTOR_NAME}{uuid.uuid4()}"
        self._actors: dict[Slot, Any] = {}
        self._refusals: dict[str, str] = {}
        self._demand: list[Any] = []
        self.usable: list[Slot] = []

    def choose(self, count: int, gpu: bool) -> dict[Slot, int]:
        """Today's slots for so many items, each with its number of threads: a lone tile gets all of a node's cores."""
        alive = [slot for slot in _cluster_slots() if slot.node not in self._refusals]
        self.usable = sorted(alive, key=lambda slot: (slot.rank, not slot.gpus))[: self._limit]
        if not self.usable and self._refusals:
            raise SetupError(" ".join(self._refusals.values()))
        chosen = ([slot for slot in self.usable if gpu and slot.gpus] or self.usable)[: max(1, count)]
        cores, busy = (Counter(slot.node for slot in group) for group in (self.usable, chosen))
        return {slot: cores[slot.node] // busy[slot.node] for slot in chosen}

    def refuse(self, slot: Slot, reason: str) -> None:
        if slot.node not in self._refusals:
            self._refusals[slot.node] = f"The node {slot.host} is refused: {reason}"
            if any(other.node not in self._refusals for other in self.usable):
                log.warning("%s", self._refusals[slot.node])
        self.release(slot)

    def actor(self, slot: Slot) -> Any:
        if slot not in self._actors:
            resources = {"num_cpus": 0} if self._urgent else {"num_cpus": 1, "num_gpus": slot.gpus}
            on_node = NodeAffinitySchedulingStrategy(slot.node, soft=False)
            actor = ray.remote(scheduling_strategy=on_node, name=f"{self._name}.{uuid.uuid4()}", **resources)(Worker)
            self._actors[slot] = actor.remote(self._stores.db.url, self._stores.store_location, self._urgent)
        return self._actors[slot]

    def release(self, slot: Slot) -> None:
        if actor := self._actors.pop(slot, None):
            ray.kill(actor)

    def release_all(self) -> None:
        for slot in list(self._actors):
            self.release(slot)

    def revive_database(self) -> None:
        """Workers cannot start an embedded server that has died. If it comes back elsewhere, they must start anew."""
        url = self._stores.db.url
        self._stores.db.revive()
        if self._stores.db.url != url:
            raise UnavailableError("PostgreSQL was started again.")

    def are_held_by_another_job(self) -> bool:
        names = (actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True))
        return any(name.startswith(_ACTOR_NAME) and not name.startswith(self._name) for name in names)

    def ask_for_more(self, gpu: bool) -> None:
        """Ask an autoscaler for as much again. It reads pending tasks, which, unlike a request, end with this job."""
        if self._limit or self._urgent:
            return
        self._demand = ray.wait(self._demand, num_returns=len(self._demand), timeout=0)[1]
        wanted = max(1, round(sum(slot.gpus for slot in self.usable))) if gpu else len(self.usable)
        pending_task = ray.remote(num_cpus=1, num_gpus=int(gpu), max_retries=0)(lambda: None)
        self._demand += [pending_task.remote() for _ in range(wanted - len(self._demand))]

    def stop_asking(self) -> None:
        while self._demand:
            ray.cancel(self._demand.pop())


def _cluster_slots() -> Iterator[Slot]:
    for node in ray.nodes():
        cpus, gpus = (int(node["Resources"].get(kind, 0)) * node["Alive"] for kind in ("CPU", "GPU"))
        for rank in range(cpus):
            # A share cannot span two GPUs, and Ray counts in ten-thousandths.
            share = 10_000 // math.ceil(cpus / gpus) / 10_000 if gpus else 0
            yield Slot(node["NodeID"], node["NodeManagerHostname"], rank, share)
