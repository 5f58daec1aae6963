"""Holds each model once, and runs the calls of many clients on one GPU, in batches."""

import gc
import pickle
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from urbanloc.errors import GpuError
from urbanloc.vision.models import hosting
from urbanloc.vision.models.gpu_faults import gpu_fault, is_out_of_memory
from urbanloc.vision.models.hosting import Call, NotLoadedError

BATCH_SECONDS = 0.1
"""A batch is cut to about this length, which fills any GPU, and is the longest that another client waits for it."""
SMALL_BATCH_SECONDS = 300
"""Batches stay small for this long after the GPU was full, since its other users may have left by then."""
MAX_MODELS = 64
MAX_RECIPE_BYTES = 2**32
"""Scenes to render take about as much of the GPU's memory as their recipes. The least recently used go first."""


class BrokenContextError(GpuError):
    """After this CUDA error every call in the process fails, so only a new process can go on."""


@dataclass
class _BatchLimits:
    """How many inputs one method of one model may take at once."""

    by_time: int = sys.maxsize
    by_memory: int = sys.maxsize
    was_full_at: float = 0.0

    def size(self, largest: int) -> int:
        is_full = time.monotonic() < self.was_full_at + SMALL_BATCH_SECONDS
        return min(largest, self.by_time, self.by_memory if is_full else largest)


class _Model(NamedTuple):
    instance: Any
    recipe_bytes: int
    limits: defaultdict[str, _BatchLimits]


class _Operation(NamedTuple):
    kind: Hashable
    """Inputs of one kind may share a batch."""
    model: str
    run: Callable[[list[Any]], list[Any]]
    largest_batch: int
    limits: _BatchLimits


@dataclass(eq=False)
class _Input:
    client: str
    operation: _Operation
    value: Any
    result: Future[Any] = field(default_factory=Future)


class ModelServer:
    """Clients get equal shares of the GPU's time, by start-time fair queueing. One that asks for little goes next."""

    def __init__(self) -> None:
        self._models: dict[str, _Model] = {}
        self._queues: dict[str, deque[_Input]] = {}
        self._used_seconds: dict[str, float] = {}
        self._clock = 0.0
        self._fault: str | None = None
        self._changed, self._loading, self._training = threading.Condition(), threading.Lock(), threading.Lock()
        threading.Thread(target=self._serve, daemon=True).start()

    def request(self, client: str, call: Call) -> Any:
        """Carry out a call, from any thread. Raises `GpuError` if it does not fit, or if the CUDA context is broken."""
        with hosting.locally():
            model = self._model(call)
            if call.method is None:
                return hosting.public_attributes(model.instance)
            method, limits = getattr(model.instance, call.method), model.limits[call.method]
            whole = partial(method, *call.arguments, **call.options)
            if call.is_long:
                with self._training:  # PyTorch's random seed belongs to the whole process.
                    return self._with_all_memory(whole, call.model)
        if not hasattr(method, "batch_size"):
            return self._await(client, _Operation(None, call.model, lambda _: [whole()], 1, limits), [None])[0]
        values, *others = call.arguments
        kind = call.model, call.method, pickle.dumps((others, call.options))

        def run(batch: list[Any]) -> list[Any]:
            return list(method(batch, *others, **call.options))

        return self._await(client, _Operation(kind, call.model, run, method.batch_size, limits), values)

    def _model(self, call: Call) -> _Model:
        with self._changed:
            if model := self._models.pop(call.model, None):
                self._models[call.model] = model
                return model
        if call.recipe is None:
            raise NotLoadedError
        with self._loading:
            if not (model := self._models.get(call.model)):
                instance = self._with_all_memory(pickle.loads(call.recipe), call.model)
                model = _Model(instance, len(call.recipe), defaultdict(_BatchLimits))
            with self._changed:
                models = self._models
                models[call.model] = model
                while len(models) > MAX_MODELS or sum(each.recipe_bytes for each in models.values()) > MAX_RECIPE_BYTES:
                    del models[next(iter(models))]
        return model

    def _await(self, client: str, operation: _Operation, values: Any) -> list[Any]:
        if inputs := [_Input(client, operation, value) for value in values]:
            with self._changed:
                self._used_seconds[client] = max(self._used_seconds.get(client, 0.0), self._clock)
                self._queues.setdefault(client, deque()).extend(inputs)
                self._changed.notify()
        return [each.result.result() for each in inputs]

    def _serve(self) -> None:
        with hosting.locally():
            while True:
                self._run_and_charge(self._next_batch())

    def _next_batch(self) -> list[_Input]:
        """The oldest input of the client that has had the least time, with all others of its kind that fit."""
        with self._changed:
            self._changed.wait_for(lambda: self._queues)
            clients = sorted(self._queues, key=self._used_seconds.__getitem__)
            self._clock, operation = self._used_seconds[clients[0]], self._queues[clients[0]][0].operation
            alike = (
                each for client in clients for each in self._queues[client] if each.operation.kind == operation.kind
            )
            batch = list(islice(alike, operation.limits.size(operation.largest_batch)))
            for each in batch:
                self._queues[each.client].remove(each)
            self._queues = {client: queue for client, queue in self._queues.items() if queue}
            return batch

    def _run_and_charge(self, batch: list[_Input]) -> None:
        started = time.perf_counter()
        self._run(batch)
        seconds = (time.perf_counter() - started) / len(batch)
        batch[0].operation.limits.by_time = max(1, int(BATCH_SECONDS / seconds))
        with self._changed:
            for each in batch:
                self._used_seconds[each.client] += seconds

    def _run(self, batch: list[_Input]) -> None:
        """A batch that fails is halved, until it fits in memory or its bad input is alone."""
        operation = batch[0].operation
        work = partial(operation.run, [each.value for each in batch])
        try:
            results = self._guarded(work) if len(batch) > 1 else self._with_all_memory(work, operation.model)
            answers = list(zip(batch, results, strict=True))
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                return
            if isinstance(error, GpuError):
                operation.limits.by_memory, operation.limits.was_full_at = len(batch) // 2, time.monotonic()
        else:
            for each, result in answers:
                each.result.set_result(result)
            return
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])

    def _with_all_memory(self, work: Callable[[], Any], model: str) -> Any:
        """If the GPU is full, unload all other models and try once more."""
        try:
            return self._guarded(work)
        except BrokenContextError:
            raise
        except GpuError:
            with self._changed:
                self._models = {key: kept for key, kept in self._models.items() if key == model}
        hosting.unload()
        gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()  # Numba cannot use the memory that PyTorch keeps in reserve.
        return self._guarded(work)

    def _guarded(self, work: Callable[[], Any]) -> Any:
        """Raise the GPU's faults as our own errors, with no traceback, because that would keep their tensors alive."""
        if not (fault := self._fault):
            try:
                return work()
            except Exception as error:
                if not (fault := gpu_fault(error)):
                    raise
        if is_out_of_memory(fault):
            raise GpuError(fault)
        self._fault = fault
        raise BrokenContextError(fault)
