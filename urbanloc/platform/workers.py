"""One pool of Ray actors, an actor for each CPU, that serves every stage and every reader."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from urbanloc.errors import SetupError, WorkerError
from urbanloc.platform import cluster, heap
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Item, Value
from urbanloc.vision import threads

ATTEMPTS = 3
START_SECONDS = 300


class Worker:
    def __init__(self, database_url: str, store_location: str) -> None:
        self._stores = Stores(database_url, store_location)
        self._threads = 0
        heap.reuse_large_buffers()

    def call(self, function: Callable[[Stores, Item], Value], item: Item, thread_count: int) -> Value | Exception:
        if thread_count != self._threads:
            threads.limit(thread_count)
            self._threads = thread_count
        try:
            return function(self._stores, item)
        except Exception as error:
            return error
        finally:
            heap.release_buffers()

    def is_ready(self) -> bool:
        return True


@dataclass(eq=False)
class _Slot:
    """One CPU of one node, with an equal share of the node's GPUs."""

    node: str
    rank: int
    gpus: float
    actor: Any = None


class WorkerPool:
    """Starts Ray and each actor only once there is work for it, and releases the actors on exit."""

    def __init__(self, stores: Stores, cpus: int | None) -> None:
        self._stores, self._cpus = stores, cpus
        self._slots: list[_Slot] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for slot in self._slots:
            self._release(slot)

    def map(
        self, function: Callable[[Stores, Item], Value], items: Iterable[Item], count: int, gpu: bool = False
    ) -> Iterator[tuple[Item, Value | Exception]]:
        slots = self._choose_slots(count, gpu)
        import ray

        remaining = ((item, 1) for item in items)
        retries: list[tuple[Item, int]] = []
        upcoming = next(remaining, None)
        # A slot takes work only once its actor is up, so CPUs that other jobs hold delay nothing.
        starting = {self._actor(slot).is_ready.remote(): slot for slot in slots}
        running: dict[Any, tuple[_Slot, Item, int]] = {}
        idle: list[_Slot] = []
        failed_starts = 0
        while upcoming or retries or running:
            while idle and (work := retries.pop() if retries else upcoming):
                if work is upcoming:
                    upcoming = next(remaining, None)
                slot = idle.pop()
                running[slot.actor.call.remote(function, work[0], self._threads(slot, slots))] = slot, *work
            ready, _ = ray.wait([*running, *starting], timeout=None if running else START_SECONDS)
            if not ready:
                raise SetupError(f"The Ray cluster had no CPU free for {START_SECONDS} s. Is another job using it?")
            outcome, died = _outcome(ready[0])
            if ready[0] in starting:
                slot = starting.pop(ready[0])
                failed_starts = failed_starts + 1 if died else 0
                if failed_starts > ATTEMPTS * len(slots):
                    raise SetupError(f"Workers cannot start. Is urbanloc installed on every node? {outcome}")
            else:
                slot, item, attempt = running.pop(ready[0])
                if not died:
                    yield item, outcome
                elif attempt < ATTEMPTS:
                    retries.append((item, attempt + 1))
                else:
                    yield item, WorkerError(f"Its worker died {ATTEMPTS} times ({type(outcome).__name__}).")
            if died:
                self._release(slot)
                starting[self._actor(slot).is_ready.remote()] = slot
            else:
                idle.append(slot)

    def _threads(self, slot: _Slot, in_use: list[_Slot]) -> int:
        """A node's cores are shared among those of its slots that have work, so a lone tile gets them all."""
        cores, busy = (sum(other.node == slot.node for other in group) for group in (self._slots, in_use))
        return cores // busy

    def _choose_slots(self, count: int, gpu: bool) -> list[_Slot]:
        if not self._slots:
            cluster.start_ray(self._cpus)
            self._slots = sorted(_cluster_slots(), key=lambda slot: slot.rank)[: self._cpus]
        if not self._slots:
            raise SetupError("The Ray cluster has no CPUs. Add a worker node, or unset RAY_ADDRESS.")
        with_gpu = [slot for slot in self._slots if gpu and slot.gpus]
        return (with_gpu or self._slots)[: max(1, count)]

    def _actor(self, slot: _Slot) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if slot.actor is None:
            place = NodeAffinitySchedulingStrategy(slot.node, soft=True)
            actor_class = ray.remote(num_cpus=1, num_gpus=slot.gpus, scheduling_strategy=place)(Worker)
            slot.actor = actor_class.remote(self._stores.db.url, self._stores.store_location)
        return slot.actor

    def _release(self, slot: _Slot) -> None:
        if slot.actor is not None:
            import ray

            ray.kill(slot.actor)
            slot.actor = None


def _outcome(reference: Any) -> tuple[Any, bool]:
    """A call's value or exception, and whether its worker died."""
    import ray

    try:
        return ray.get(reference), False
    except ray.exceptions.RayTaskError as error:
        return error.cause, isinstance(error, ray.exceptions.RayActorError)
    except ray.exceptions.RayError as error:
        return error, True


def _cluster_slots() -> Iterator[_Slot]:
    import ray

    for node in ray.nodes():
        cpus, gpus = (int(node["Resources"].get(kind, 0)) * node["Alive"] for kind in ("CPU", "GPU"))
        for rank in range(cpus):
            # A share cannot span two GPUs, and Ray counts in ten-thousandths.
            yield _Slot(node["NodeID"], rank, 10_000 // math.ceil(cpus / gpus) / 10_000 if gpus else 0)
