import os

import psutil
import pytest
import ray

from tests.platform.cluster.declared_gpu import DeclaredGpuProcess
from tests.platform.cluster.site import wait_for
from tests.vision.models.fake_model import ILLEGAL_ACCESS, OUT_OF_MEMORY, fail_elsewhere, model
from urbanloc.platform.cluster import gpu, launcher
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.vision.models import hosting


@pytest.fixture
def client(monkeypatch):
    launcher.start_ray()
    monkeypatch.setattr(gpu, "GpuProcess", DeclaredGpuProcess)
    hosting.attach(attached := gpu.GpuClient(0, "test"))
    yield attached
    hosting.attach(None)
    hosting.unload()
    ray.kill(attached._process)


def test_the_gpus_process_is_replaced_after_a_fault_and_a_call_that_does_not_fit_runs_here(client, tmp_path):
    here, first = os.getpid(), model().run(os.getpid)
    second = model().run(fail_elsewhere, ILLEGAL_ACCESS, here, tmp_path / "broke")
    third = model().run(fail_elsewhere, None, here, tmp_path / "died")
    assert len({here, first, second, third}) == 4
    wait_for(lambda: not psutil.pid_exists(first), "the broken process to end", 30)

    assert model().run(fail_elsewhere, OUT_OF_MEMORY, here) == model().run(os.getpid) == here
    client._paused_until = 0
    assert model().run(os.getpid) == third
    restarted, paused = client.take_warnings()
    assert "started again: CUDA error: an illegal" in restarted and "uses its CPU for 60 s: CUDA out of" in paused


def test_brief_work_that_meets_a_fault_of_the_gpu_moves_to_the_workers(stores):
    here = os.getpid()

    def work(_, item):
        if item and os.getpid() == here:
            raise RuntimeError(ILLEGAL_ACCESS)
        return os.getpid() == here

    with WorkerPool(stores, 1) as pool:
        assert dict(pool.map(work, range(3), 3, is_brief=True)) == {0: True, 1: False, 2: False}
