"""Hands items to workers as they come free, through deaths, outages and changes in the cluster."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import ray

from urbanloc.errors import SetupError, UnavailableError, WorkerError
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


class _Attempt(NamedTuple):
    item: Any
    number: int = 1


@dataclass(eq=False)
class _Map:
    """The state of one call of `map`."""

    function: Callable[[Stores, Any], Any]
    count: int
    gpu: bool
    threads: dict[Slot, int] = field(default_factory=dict)
    """The slots that it may use, and how many threads it gets on each."""
    waiting: deque[_Attempt] = field(default_factory=deque)
    finished: deque[tuple[Slot, _Attempt, Any, bool]] = field(default_factory=deque)
    running: int = 0
    done: int = 0
    began: float = field(default_factory=time.monotonic)
    last_served: float = 0.0
    outage: Outage = field(default_factory=Outage)
    has_news: threading.Event = field(default_factory=threading.Event)


class Dispatcher:
    """Shares the workers between calls of `map`, which may be nested or come from several threads.

    A free worker goes to the call with the fewest items running. Whichever call is awake frees and fills the workers
    of all, so a caller that is slow to take its results holds up no other.
    """

    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self._lock = threading.RLock()
        self._maps: list[_Map] = []
        # A slot takes work only once its actor is up, so CPUs that other jobs hold delay nothing.
        self._starting: dict[Future[Any], Slot] = {}
        self._idle: list[Slot] = []
        self._running: dict[Future[Any], tuple[Slot, _Map, _Attempt]] = {}
        self._completed: deque[Future[Any]] = deque()
        self._failed_starts: Counter[Slot] = Counter()
        self._warned: set[str] = set()
        self._last_active = self._next_survey = 0.0
        self._is_closed = False

    def map(
        self, function: Callable[[Stores, Item], Value], items: Iterable[Item], count: int, gpu: bool
    ) -> Iterator[tuple[Item, Value | Exception]]:
        """Items are drawn in the caller's thread, one ahead of the workers."""
        work, remaining, has_more = _Map(function, max(1, count), gpu), iter(items), True
        try:
            self._begin(work)
            while True:
                if has_more and not work.waiting:
                    has_more = bool(drawn := list(islice(remaining, 1)))
                    work.waiting.extend(map(_Attempt, drawn))
                with self._lock:
                    work.has_news.clear()
                    self._advance()
                    if not (has_more or work.waiting or work.running or work.finished):
                        return
                if work.finished:
                    yield from self._report(work, *work.finished.popleft())
                elif work.waiting or not has_more:
                    work.has_news.wait(SURVEY_SECONDS)
        finally:
            self._end(work)

    def close(self) -> None:
        """Stop the workers. Calls of `map` that other threads are still in raise an error."""
        with self._lock:
            self._is_closed = True
            self.slots.release_all()
        self._wake()

    def _begin(self, work: _Map) -> None:
        with self._lock:
            if not self._maps:
                self._idle.clear()  # Workers may have died since the last call, so each is asked again.
                self._last_active = time.monotonic()
            self._maps.append(work)
            self._advance(survey=True)
            if not work.threads:
                raise SetupError("The Ray cluster has no CPUs. Add a worker node, or unset RAY_ADDRESS.")

    def _end(self, work: _Map) -> None:
        with self._lock:
            self._maps.remove(work)
            self._next_survey = 0
            self.slots.stop_asking(work.gpu)
            for call in [call for call, (_, owner, _) in self._running.items() if owner is work]:
                self.slots.release(self._running.pop(call)[0])
        self._wake()

    def _advance(self, survey: bool = False) -> None:
        if self._is_closed:
            raise SetupError("The job was stopped.")
        while self._completed:
            if (call := self._completed.popleft()) in self._starting:
                self._admit(self._starting.pop(call), *_outcome(call))
            elif call in self._running:
                self._finish(*self._running.pop(call), call)
        if survey or time.monotonic() >= self._next_survey:
            self._survey()
        while self._start_next():
            pass

    def _start_next(self) -> bool:
        for work in sorted(self._maps, key=lambda work: (work.running, work.last_served)):
            suited = (slot for slot in reversed(self._idle) if slot in work.threads)
            if work.waiting and work.running < work.count and (slot := next(suited, None)):
                self._start(slot, work, work.waiting.popleft())
                return True
        return False

    def _start(self, slot: Slot, work: _Map, attempt: _Attempt) -> None:
        work.has_news.set()
        gpu = self.slots.gpu_for(slot) if work.gpu else None
        try:
            call = self.slots.actor(slot).call.remote(
                work.function, attempt.item, work.threads[slot], gpu, self.slots.semaphore
            )
        except Exception as error:  # An item that cannot be pickled is no fault of the thread that happens to send it.
            work.finished.append((slot, attempt, error, False))
            return
        self._idle.remove(slot)
        self._running[self._watch(call)] = slot, work, attempt
        work.running, work.last_served = work.running + 1, time.monotonic()

    def _watch(self, call: Any) -> Future[Any]:
        def completed(future: Future[Any]) -> None:
            """This runs on Ray's own thread, which must never wait for our lock."""
            self._completed.append(future)
            self._wake()

        future: Future[Any] = call.future()
        future.add_done_callback(completed)
        return future

    def _wake(self) -> None:
        for work in self._maps.copy():
            work.has_news.set()

    def _survey(self) -> None:
        now = time.monotonic()
        self.slots.refresh()
        for work in self._maps:
            work.threads = self.slots.choose(
                work.count, work.gpu, [other.count for other in self._maps if other is not work]
            )
        wanted = {slot for work in self._maps for slot in work.threads}
        self._idle = [slot for slot in self._idle if slot in wanted]
        engaged = {*self._idle, *self._starting.values(), *(slot for slot, _, _ in self._running.values())}
        self.slots.release_outdated(engaged)
        for slot in wanted - engaged:
            self._starting[self._watch(self.slots.actor(slot).version.remote())] = slot
        if long := [work for work in self._maps if now - work.began > GROW_AFTER_SECONDS]:
            self.slots.release_other_nodes(engaged | wanted)
        for gpu in (False, True):
            if any(work.gpu == gpu and work.count - work.done > 2 * len(work.threads) for work in long):
                self.slots.ask_for_more(gpu)
            else:
                self.slots.stop_asking(gpu)
        if now - self._last_active > START_SECONDS and not self._running and not self._idle:
            if not self.slots.are_held_by_another_job():
                raise SetupError(f"The Ray cluster had no CPU free for {START_SECONDS} s. What else is using it?")
            log.info("Waiting for another job to free the cluster's CPUs.")
            self._last_active = now
        self._next_survey = now + SURVEY_SECONDS

    def _admit(self, slot: Slot, version: Any, died: bool) -> None:
        if died:
            self._failed_starts[slot] += 1
            if self._failed_starts[slot] >= ATTEMPTS:
                self.slots.refuse(slot, f"its workers cannot start. Is urbanloc installed there? {version}")
            self._replace(slot)
        elif launcher.remote_address() and version != code_version():
            reason = f"it runs another version of urbanloc ({version}, not {code_version()}). Install the same one."
            self.slots.refuse(slot, reason)
            self._replace(slot)
        else:
            self._failed_starts[slot] = 0
            self._idle.append(slot)

    def _finish(self, slot: Slot, work: _Map, attempt: _Attempt, call: Future[Any]) -> None:
        outcome, died = _outcome(call)
        if not call.exception():
            outcome, warnings = outcome
            for warning in warnings:
                if warning not in self._warned:
                    log.warning("%s", warning)
                    self._warned.add(warning)
        self._last_active = time.monotonic()
        work.running -= 1
        work.finished.append((slot, attempt, outcome, died))
        work.has_news.set()
        (self._replace if died else self._idle.append)(slot)

    def _report(self, work: _Map, slot: Slot, attempt: _Attempt, outcome: Any, died: bool) -> Iterator[tuple[Any, Any]]:
        if isinstance(outcome, UnavailableError):
            work.outage.endure(outcome)
            self.slots.revive_database()
            work.waiting.appendleft(attempt)
        elif died and attempt.number < ATTEMPTS:
            work.waiting.appendleft(attempt._replace(number=attempt.number + 1))
        else:
            work.outage.end()
            work.done += 1
            death = f"Its worker died {ATTEMPTS} times ({type(outcome).__name__})."
            yield attempt.item, WorkerError(death, slot.host) if died else outcome

    def _replace(self, slot: Slot) -> None:
        self.slots.release(slot)
        self._next_survey = 0


def _outcome(call: Future[Any]) -> tuple[Any, bool]:
    """A call's value or exception, and whether its worker died."""
    try:
        return call.result(), False
    except ray.exceptions.RayTaskError as error:
        return error.cause, isinstance(error, ray.exceptions.RayActorError)
    except ray.exceptions.RayError as error:
        return error, True
