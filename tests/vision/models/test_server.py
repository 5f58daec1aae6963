import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import numpy as np
import pytest

from tests.vision.models.fake_model import ILLEGAL_ACCESS, OUT_OF_MEMORY, fail, model
from tests.vision.render.scenes import small_views
from urbanloc.errors import GpuError, InputError, ModelError
from urbanloc.vision.models import hosting, server
from urbanloc.vision.models.gpu_faults import gpu_fault
from urbanloc.vision.models.weights import loading

client = ContextVar("client", default="build")


@pytest.fixture
def gpu():
    """A server in this process. Everything is pickled on the way, as it is between processes."""

    def send(call):
        running.calls.append(call)
        return pickle.loads(pickle.dumps(running.request(client.get(), pickle.loads(pickle.dumps(call)))))

    running = server.ModelServer()
    running.calls = []
    hosting.attach(send)
    yield running
    hosting.attach(None)
    hosting.unload()


def queued_up(gpu, *calls):
    """Make the calls, each a client, numbers and seconds, while the server is busy. Returns their futures."""

    def call(name, *arguments):
        client.set(name)
        return proxy.double(*arguments)

    proxy, is_busy, may_go = model(), threading.Event(), threading.Event()
    blocker = server._Operation(None, "", lambda _: [is_busy.set() or may_go.wait()], 1, server._BatchLimits())
    with ThreadPoolExecutor(len(calls) + 1) as callers:
        callers.submit(gpu._await, "other", blocker, [None])
        is_busy.wait()
        futures, count = [], 0
        for each in calls:
            futures.append(callers.submit(call, *each))
            count += len(each[1])
            while sum(map(len, gpu._queues.values())) < count:
                time.sleep(0.001)
        may_go.set()
    return futures


def test_without_a_gpu_a_model_is_the_plain_object():
    assert type(model("a")).__name__ == "Model" and model("a") is model("a")


def test_calls_of_many_workers_share_a_batch_and_a_bad_input_fails_alone(gpu):
    first, bad, last = queued_up(gpu, ("a", [1, 2]), ("a", [None]), ("b", [3]))
    assert (first.result(), type(bad.exception()), last.result()) == ([2, 4], TypeError, [6])
    assert model().batches()[0] == [1, 2, None, 3]
    assert (model("named").name, len(gpu._models)) == ("named", 2)


def test_a_job_with_little_to_do_does_not_wait_for_one_with_much(gpu):
    queued_up(gpu, ("build", range(40), 0.01), ("service", [-1], 0))
    assert model().batches()[1] == [-1] and len(model().batches()) == 6


def test_slow_batches_are_shortened(gpu, monkeypatch):
    monkeypatch.setattr(server, "BATCH_SECONDS", 0.001)
    model().double(range(11), 0.01)
    assert list(map(len, model().batches())) == [8, 1, 1, 1]


def test_a_full_gpu_gets_smaller_batches_then_fewer_models_and_then_the_call_runs_here(gpu):
    assert model(room=3).double(range(16)) == list(range(0, 32, 2))
    assert list(map(len, model(room=3).batches())) == [8, 4, 2, 2, 4, 2, 2, *[2] * 4]
    with pytest.raises(RuntimeError, match="out of memory"):  # The caller's own attempt raises this, not a GpuError.
        model("large").run(fail, OUT_OF_MEMORY)
    assert len(gpu._models) == 1
    assert model(room=3).double([1]) == [2]


def test_a_broken_context_is_given_no_more_work(gpu):
    proxy = model()
    with pytest.raises(RuntimeError):
        proxy.run(fail, ILLEGAL_ACCESS)
    with pytest.raises(GpuError, match="illegal memory access"):
        gpu.request("", gpu.calls[-1]._replace(method="batches", arguments=()))
    assert proxy.double([1]) == [2]


def test_only_a_librarys_error_is_a_fault_of_the_gpu():
    with pytest.raises(ModelError) as raised, loading("a model", ""):
        raise RuntimeError("CUDA error: out of memory\nCompile with TORCH_USE_CUDA_DSA")
    assert gpu_fault(raised.value) == "CUDA error: out of memory"
    assert gpu_fault(InputError("CUDA error.jpg is no photo")) is gpu_fault(RuntimeError("shapes differ")) is None


def test_a_scene_is_sent_once_and_gives_the_same_views(gpu, monkeypatch):
    monkeypatch.setattr("urbanloc.vision.render.renderer._has_cuda", hosting.is_attached)
    expected = small_views("cpu")
    for _ in range(2):
        np.testing.assert_equal(small_views("auto"), expected)
    assert [(call.method, bool(call.recipe)) for call in gpu.calls if call.method or call.recipe] == [
        (None, True),
        *[("trace_to_host", False)] * 2,
    ]


def test_models_give_in_the_servers_batches_what_they_give_alone(gpu, monkeypatch):
    from safetensors.torch import save

    from urbanloc.vision import matching
    from urbanloc.vision.lod.segmenter import Decoder, Segmenter
    from urbanloc.vision.models.backbone import Patches, backbone

    def results():
        patches = [Patches.of(images[0]), Patches.of(images[1], np.eye(4, dtype=bool)), Patches.of(images[2])]
        logits = Segmenter(weights)._network.logits(list(images))
        return [*backbone().model.values(patches, 2), *logits, matching.dot_products(codes, codes)]

    random, weights = np.random.default_rng(0), save(Decoder().state_dict())
    images, codes = random.integers(0, 256, (3, 56, 56, 3), np.uint8), random.integers(-9, 9, (5, 128), np.int8)
    with hosting.locally():
        expected = results()
    monkeypatch.setattr("urbanloc.vision.models.device.batch_size", lambda size: size)
    for found, alone in zip(results(), expected, strict=True):
        assert np.linalg.norm(found - alone) < 0.02 * np.linalg.norm(alone)
    assert {call.method for call in gpu.calls} == {None, "values", "logits", "__call__"}
