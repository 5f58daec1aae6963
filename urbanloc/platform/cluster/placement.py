"""The places for workers that a cluster has, as its nodes come and go."""

import logging
import time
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

WORKERS_PER_GPU = 4
"""Each has a CUDA context and a copy of the models. So many keep a GPU fed, and leave memory for the service."""
GPU_PAUSE_SECONDS = 300
"""How long a worker whose GPU keeps failing works on its CPU."""
MAX_CONNECTED_WORKERS = 32
"""Two jobs and the service then fit in PostgreSQL's default of 100 connections."""
_ACTOR_NAME = "urbanloc.worker."


@dataclass(frozen=True)
class Slot:
    """One CPU of one node."""

    node: str
    host: str
    rank: int
    gpu: int | None
    """Which of the node's GPUs its worker uses. Workers reserve none, so they and the service can always start."""
    is_for_gpu_work_only: bool


class Slots:
    def __init__(self, stores: Stores, limit: int | None, urgent: bool) -> None:
        self._stores, self._limit, self._urgent = stores, limit, urgent
        self._database_url = stores.db.url
        self._name = f"{_ACTOR_NAME}{uuid.uuid4()}"
        self._actors: dict[Slot, Any] = {}
        self._actor_names: dict[Slot, str] = {}
        self._gpu_pauses: dict[Slot, float] = {}
        self._refusals: dict[str, str] = {}
        self._demand: dict[bool, list[Any]] = {False: [], True: []}
        self.usable: list[Slot] = []
        self.semaphore: Any = None
        """For the database, once the cluster has had more workers than may be connected."""

    def refresh(self) -> None:
        """Find the slots that the cluster has now."""
        alive = [slot for slot in _cluster_slots() if slot.node not in self._refusals]
        self.usable = sorted(alive, key=lambda slot: (slot.rank, slot.gpu is None))[: self._limit]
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
        with_gpu = [slot for slot in self.usable if gpu and slot.gpu is not None]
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
            name, gpu = f"{self._name}.{uuid.uuid4()}", slot.gpu if self.has_gpu(slot) else None
            on_node = NodeAffinitySchedulingStrategy(slot.node, soft=False)
            actor = ray.remote(scheduling_strategy=on_node, name=name, num_cpus=0 if self._urgent else 1)(Worker)
            self._actors[slot] = actor.remote(name, self._database_url, self._stores.store_location, self._urgent, gpu)
            self._actor_names[slot] = name
        return self._actors[slot]

    def has_gpu(self, slot: Slot) -> bool:
        return slot.gpu is not None and slot not in self._gpu_pauses

    def pause_gpu(self, slot: Slot) -> None:
        """The slot's next worker sees no GPU."""
        self._gpu_pauses[slot] = time.monotonic() + GPU_PAUSE_SECONDS

    def resume_gpu(self, slot: Slot) -> bool:
        """End a pause that is over. If so, the slot's worker is to be replaced."""
        if is_over := slot in self._gpu_pauses and time.monotonic() >= self._gpu_pauses[slot]:
            del self._gpu_pauses[slot]
        return is_over

    def release(self, slot: Slot) -> None:
        if actor := self._actors.pop(slot, None):
            ray.kill(actor)
            if self.semaphore is not None:
                self.semaphore.forget.remote(self._actor_names[slot])

    def release_outdated(self, busy: Collection[Slot]) -> None:
        """A slot changes when its GPU is reserved or freed, and its new worker needs the CPU of the old one."""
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
        gpus = {(slot.node, slot.gpu) for slot in self.usable if slot.gpu is not None}
        wanted = max(1, len(gpus) if gpu else sum(not slot.is_for_gpu_work_only for slot in self.usable))
        # Today's nodes would run the tasks on the GPUs that workers use, but do not reserve.
        new_nodes = {"ray.io/node-id": f"!in({','.join(sorted({slot.node for slot in self.usable}))})"}
        selector = new_nodes if gpu else {GPU_WORK_ONLY: "!true"}
        pending_task = ray.remote(num_cpus=1, num_gpus=int(gpu), label_selector=selector, max_retries=0)(lambda: None)
        self._demand[gpu] = pending + [pending_task.remote() for _ in range(wanted - len(pending))]

    def stop_asking(self, gpu: bool) -> None:
        while self._demand[gpu]:
            ray.cancel(self._demand[gpu].pop())


def _cluster_slots() -> Iterator[Slot]:
    nodes = ray.nodes()
    reserved = set(_reserved_gpus()) if any(node["Resources"].get("GPU") for node in nodes) else set()
    for node in nodes:
        cpus, gpus = (int(node["Resources"].get(kind, 0)) * node["Alive"] for kind in ("CPU", "GPU"))
        for rank in range(cpus):
            has_gpu = rank < gpus * WORKERS_PER_GPU and (node["NodeID"], rank % gpus) not in reserved
            gpu = rank % gpus if has_gpu else None
            yield Slot(node["NodeID"], node["NodeManagerHostname"], rank, gpu, GPU_WORK_ONLY in node["Labels"])


def _reserved_gpus() -> Iterator[tuple[str, int]]:
    """The node and index of each GPU that an actor has to itself. Ray's public calls give only their number."""
    for data in ray._private.state.state._connect_and_get_accessor().get_actor_table(None, "ALIVE"):
        actor = ActorTableData.FromString(data)
        shares = (share for held in actor.resource_mapping if held.name == "GPU" for share in held.resource_ids)
        yield from ((actor.node_id.hex(), share.index) for share in shares if share.quantity == 1)
