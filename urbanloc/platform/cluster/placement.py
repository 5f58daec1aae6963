"""The places for workers that a cluster has, as its nodes come and go."""

import logging
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.core.generated.gcs_pb2 import ActorTableData
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from urbanloc.errors import SetupError, UnavailableError
from urbanloc.platform.cluster.connections import Semaphore
from urbanloc.platform.cluster.launcher import GPU_WORK_ONLY
from urbanloc.platform.cluster.worker import Worker
from urbanloc.storage.stores import Stores

log = logging.getLogger(__name__)

MAX_CONNECTED_WORKERS = 32
"""Two jobs and the service then fit in PostgreSQL's default of 100 connections."""
_ACTOR_NAME = "urbanloc.worker."


@dataclass(frozen=True)
class Slot:
    """One CPU of one node."""

    node: str
    host: str
    rank: int
    is_for_gpu_work_only: bool


class Slots:
    def __init__(self, stores: Stores, limit: int | None, urgent: bool) -> None:
        self._stores, self._limit, self._urgent = stores, limit, urgent
        self._database_url = stores.db.url
        self._name = f"{_ACTOR_NAME}{uuid.uuid4()}"
        self._actors: dict[Slot, Any] = {}
        self._actor_names: dict[Slot, str] = {}
        self._gpus: dict[str, list[int]] = {}
        self._refusals: dict[str, str] = {}
        self._demand: dict[bool, list[Any]] = {False: [], True: []}
        self.usable: list[Slot] = []
        self.semaphore: Any = None
        """For the database, once the cluster has had more workers than may be connected."""

    def refresh(self) -> None:
        """Find the slots that the cluster has now."""
        nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in self._refusals]
        self._gpus = shared_gpus(nodes)
        slots = (
            Slot(node["NodeID"], node["NodeManagerHostname"], rank, GPU_WORK_ONLY in node["Labels"])
            for node in nodes
            for rank in range(int(node["Resources"].get("CPU", 0)))
        )
        self.usable = sorted(slots, key=lambda slot: (slot.rank, slot.node not in self._gpus))[: self._limit]
        if not self.usable and self._refusals:
            raise SetupError(" ".join(self._refusals.values()))
        if self.semaphore is None and len(self.usable) > MAX_CONNECTED_WORKERS:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            options = {"max_restarts": -1, "max_task_retries": -1, "max_concurrency": 1_000_000}
            actor = ray.remote(num_cpus=0, scheduling_strategy=here, **options)(Semaphore)
            self.semaphore = actor.remote(MAX_CONNECTED_WORKERS)

    def choose(self, count: int, gpu: bool, other_counts: Sequence[int] = ()) -> dict[Slot, int]:
        """The slots for so many items, beside other work, each with its number of threads.

        A lone tile gets all of a node's cores, or its share of them if there is other work.
        """
        with_gpu = [slot for slot in self.usable if gpu and slot.node in self._gpus]
        suited = with_gpu or [slot for slot in self.usable if not slot.is_for_gpu_work_only] or self.usable
        cores, busy = (Counter(slot.node for slot in group) for group in (self.usable, suited[:count]))
        return {
            slot: max(1, cores[slot.node] // (max(1, busy[slot.node]) * (1 + len(other_counts))))
            for slot in suited[: count + sum(other_counts)]
        }

    def refuse(self, slot: Slot, reason: str) -> None:
        if slot.node not in self._refusals:
            self._refusals[slot.node] = f"The node {slot.host} is refused: {reason}"
            if any(other.node not in self._refusals for other in self.usable):
                log.warning("%s", self._refusals[slot.node])
        self.release(slot)

    def actor(self, slot: Slot) -> Any:
        if slot not in self._actors:
            name = f"{self._name}.{uuid.uuid4()}"
            on_node = NodeAffinitySchedulingStrategy(slot.node, soft=False)
            actor = ray.remote(scheduling_strategy=on_node, name=name, num_cpus=0 if self._urgent else 1)(Worker)
            self._actors[slot] = actor.remote(
                name, self._name, self._database_url, self._stores.store_location, self._urgent
            )
            self._actor_names[slot] = name
        return self._actors[slot]

    def gpu_for(self, slot: Slot) -> int | None:
        """A node's workers are divided evenly between its GPUs."""
        gpus = self._gpus.get(slot.node)
        return gpus[slot.rank % len(gpus)] if gpus else None

    def release(self, slot: Slot) -> None:
        if actor := self._actors.pop(slot, None):
            ray.kill(actor)
            if self.semaphore is not None:
                self.semaphore.forget.remote(self._actor_names[slot])

    def release_outdated(self, busy: Collection[Slot]) -> None:
        """Under a limit on CPUs, a new node's slots take the place of others."""
        for slot in self._actors.keys() - {*self.usable, *busy}:
            self.release(slot)

    def release_other_nodes(self, needed: Collection[Slot]) -> None:
        """An autoscaler removes only a node with no workers."""
        nodes = {slot.node for slot in needed}
        for slot in [slot for slot in self._actors if slot.node not in nodes]:
            self.release(slot)

    def release_all(self) -> None:
        self.release_other_nodes(())
        if self.semaphore is not None:
            ray.kill(self.semaphore)
            self.semaphore = None

    def revive_database(self) -> None:
        """Workers cannot start an embedded server that has died. If it comes back elsewhere, they must start anew."""
        self._stores.db.revive()
        if self._stores.db.url != self._database_url:
            raise UnavailableError("PostgreSQL was started again.")

    def are_held_by_another_job(self) -> bool:
        names = (actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True))
        return any(name.startswith(_ACTOR_NAME) and not name.startswith(self._name) for name in names)

    def ask_for_more(self, gpu: bool) -> None:
        """Ask an autoscaler for as much again. It reads pending tasks, which, unlike a request, end with this job."""
        if self._limit or self._urgent:
            return
        pending = ray.wait(self._demand[gpu], num_returns=len(self._demand[gpu]), timeout=0)[1]
        gpus = {(slot.node, self.gpu_for(slot)) for slot in self.usable if slot.node in self._gpus}
        wanted = max(1, len(gpus) if gpu else sum(not slot.is_for_gpu_work_only for slot in self.usable))
        # Today's nodes would run the tasks on the GPUs that workers use, but do not reserve.
        new_nodes = {"ray.io/node-id": f"!in({','.join(sorted({slot.node for slot in self.usable}))})"}
        selector = new_nodes if gpu else {GPU_WORK_ONLY: "!true"}
        pending_task = ray.remote(num_cpus=1, num_gpus=int(gpu), label_selector=selector, max_retries=0)(lambda: None)
        self._demand[gpu] = pending + [pending_task.remote() for _ in range(wanted - len(pending))]

    def stop_asking(self, gpu: bool) -> None:
        while self._demand[gpu]:
            ray.cancel(self._demand[gpu].pop())


def shared_gpus(nodes: Sequence[Any]) -> dict[str, list[int]]:
    """By the id of each of Ray's nodes that has any, the indices of the GPUs that no actor has reserved whole."""
    counts = {node["NodeID"]: int(node["Resources"].get("GPU", 0)) for node in nodes}
    reserved = set(_reserved_gpus()) if any(counts.values()) else set()
    shared = {
        node: [index for index in range(count) if (node, index) not in reserved] for node, count in counts.items()
    }
    return {node: indices for node, indices in shared.items() if indices}


def _reserved_gpus() -> Iterator[tuple[str, int]]:
    """The node and index of each GPU that an actor has to itself. Ray's public calls give only their number."""
    for data in ray._private.state.state._connect_and_get_accessor().get_actor_table(None, "ALIVE"):
        actor = ActorTableData.FromString(data)
        shares = (share for held in actor.resource_mapping if held.name == "GPU" for share in held.resource_ids)
        yield from ((actor.node_id.hex(), share.index) for share in shares if share.quantity == 1)
