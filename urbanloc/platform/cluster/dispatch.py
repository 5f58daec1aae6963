"""Hands items to workers as they come free, through deaths, outages and changes in the cluster."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import ray

from urbanloc.errors import GpuError, SetupError, UnavailableError, WorkerError
from urbanloc.jobs.outage import Outage
from urbanloc.jobs.version import code_version
from urbanloc.platform.cluster import launcher
from urbanloc.platform.cluster.placement import Slot, Slots
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import ATTEMPTS, Item, Value

log = logging.getLogger(__name__)

SURVEY_SECONDS = 2
START_SECONDS = 300
GROW_AFTER_SECONDS = 30
"""A new node takes minutes to start, so short work asks for none."""
GPU_ATTEMPTS = 2
"""A new process mends a broken CUDA context. If that fails too, the GPU is full or faulty, or the item too large."""


class Dispatch(Generic[Item, Value]):
    def __init__(self, slots: Slots, function: Callable[[Stores, Item], Value], count: int, gpu: bool) -> None:
        self._slots, self._function, self._count, self._gpu = slots, function, count, gpu
        self._threads: dict[Slot, int] = {}
        # A slot takes work only once its actor is up, so CPUs that other jobs hold delay nothing.
        self._starting: dict[Any, Slot] = {}
        self._idle: list[Slot] = []
        self._running: dict[Any, tuple[Slot, Item, int]] = {}
        self._again: list[tuple[Item, int]] = []
        self._failed_starts: Counter[Slot] = Counter()
        # After a fault of its GPU, an item waits for that slot's next worker, so that it cannot upset every other.
        self._retries: dict[Slot, tuple[Item, int]] = {}
        self._gpu_faults: Counter[Slot] = Counter()
        self._outage = Outage()
        self._done = 0
        self._began = self._last_active = self._next_survey = time.monotonic()

    def run(self, items: Iterable[Item]) -> Iterator[tuple[Item, Value | Exception]]:
        if not self._slots.choose(self._count, self._gpu):
            raise SetupError("The Ray cluster has no CPUs. Add a worker node, or unset RAY_ADDRESS.")
        remaining = ((item, 1) for item in items)
        upcoming = next(remaining, None)
        try:
            while upcoming or self._again or self._retries or self._running:
                if time.monotonic() >= self._next_survey:
                    self._survey()
                while self._idle and (work := self._again.pop() if self._again else upcoming):
                    self._start(self._idle.pop(), *work)
                    if work is upcoming:
                        upcoming = next(remaining, None)
                if not (calls := [*self._running, *self._starting]):
                    time.sleep(SURVEY_SECONDS)
                for call in ray.wait(calls, timeout=SURVEY_SECONDS)[0]:
                    if call in self._starting:
                        self._admit(self._starting.pop(call), *_outcome(call))
                    else:
                        yield from self._finish(*self._running.pop(call), *_outcome(call))
        finally:
            self._slots.stop_asking()
            for slot, _, _ in self._running.values():
                self._slots.release(slot)

    def _start(self, slot: Slot, item: Item, attempt: int) -> None:
        call = self._slots.actor(slot).call.remote(self._function, item, self._threads[slot], self._slots.semaphore)
        self._running[call] = slot, item, attempt

    def _survey(self) -> None:
        now = time.monotonic()
        self._next_survey = now + SURVEY_SECONDS
        self._threads = self._slots.choose(self._count, self._gpu)
        self._idle = [slot for slot in self._idle if slot in self._threads]
        self._again += [self._retries.pop(slot) for slot in self._retries.keys() - self._threads.keys()]
        engaged = {*self._idle, *self._starting.values(), *(slot for slot, _, _ in self._running.values())}
        self._slots.release_outdated(engaged)
        for slot in self._threads.keys() - engaged:
            self._starting[self._slots.actor(slot).version.remote()] = slot
        if is_long := now - self._began > GROW_AFTER_SECONDS:
            self._slots.release_other_nodes(engaged | self._threads.keys())
        if is_long and self._count - self._done > 2 * len(self._threads):
            self._slots.ask_for_more(self._gpu)
        else:
            self._slots.stop_asking()
        if now - self._last_active > START_SECONDS and not self._running and not self._idle:
            if not self._slots.are_held_by_another_job():
                raise SetupError(f"The Ray cluster had no CPU free for {START_SECONDS} s. What else is using it?")
            log.info("Waiting for another job to free the cluster's CPUs.")
            self._last_active = now

    def _admit(self, slot: Slot, version: Any, died: bool) -> None:
        if died:
            self._failed_starts[slot] += 1
            if self._failed_starts[slot] >= ATTEMPTS:
                self._slots.refuse(slot, f"its workers cannot start. Is urbanloc installed there? {version}")
            self._replace(slot)
        elif launcher.remote_address() and version != code_version():
            reason = f"it runs another version of urbanloc ({version}, not {code_version()}). Install the same one."
            self._slots.refuse(slot, reason)
            self._replace(slot)
        else:
            self._failed_starts[slot] = 0
            if slot in self._retries:
                self._start(slot, *self._retries.pop(slot))
            else:
                self._rest(slot)

    def _finish(
        self, slot: Slot, item: Item, attempt: int, outcome: Any, died: bool
    ) -> Iterator[tuple[Item, Value | Exception]]:
        self._last_active = time.monotonic()
        if isinstance(outcome, GpuError) and self._slots.has_gpu(slot):
            self._retries[slot] = item, attempt
            self._recover_gpu(slot, outcome)
            return
        del self._gpu_faults[slot]
        (self._replace if self._slots.resume_gpu(slot) or died else self._rest)(slot)
        if isinstance(outcome, UnavailableError):
            self._outage.endure(outcome)
            self._slots.revive_database()
            self._again.append((item, attempt))
        elif died and attempt < ATTEMPTS:
            self._again.append((item, attempt + 1))
        else:
            self._outage.end()
            self._done += 1
            death = f"Its worker died {ATTEMPTS} times ({type(outcome).__name__})."
            yield item, WorkerError(death, slot.host) if died else outcome

    def _recover_gpu(self, slot: Slot, error: GpuError) -> None:
        self._gpu_faults[slot] += 1
        if is_lasting := self._gpu_faults[slot] >= GPU_ATTEMPTS:
            self._slots.pause_gpu(slot)
        remedy = "goes on without it for a while" if is_lasting else "is replaced"
        log.warning("GPU %d of %s failed, and its worker %s: %s.", slot.gpu, slot.host, remedy, error)
        self._replace(slot)

    def _rest(self, slot: Slot) -> None:
        if slot in self._threads:
            self._idle.append(slot)

    def _replace(self, slot: Slot) -> None:
        self._slots.release(slot)
        self._next_survey = 0


def _outcome(call: Any) -> tuple[Any, bool]:
    """A call's value or exception, and whether its worker died."""
    try:
        return ray.get(call), False
    except ray.exceptions.RayTaskError as error:
        return error.cause, isinstance(error, ray.exceptions.RayActorError)
    except ray.exceptions.RayError as error:
        return error, True
