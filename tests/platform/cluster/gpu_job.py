"""Runs on the head of a site that has two CPUs there, and on the node `south` two CPUs and two declared GPUs."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile
from pathlib import Path

import ray
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from yaml import safe_load

from tests.platform.cluster.declared_gpu import DeclaredGpuProcess
from tests.platform.cluster.site import REPOSITORY, wait_for
from tests.vision.models import fake_model
from tests.vision.models.fake_model import model
from urbanloc.platform.cluster import dispatch, gpu, launcher
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage.stores import Stores


def where(*_):
    """The place and the process of a model's call, and the worker that made it."""
    time.sleep(0.01)
    gpu.GpuProcess = DeclaredGpuProcess
    return *model().run(fake_model.where), os.getpid()


def places(pool, gpu):
    """Hands out work until two workers have had some."""
    seen = set()
    for _, outcome in pool.map(where, takewhile(lambda _: len(seen) < 2, count()), 1000, gpu=gpu):
        seen.add(outcome)
    return sorted((place, process) for place, process, _ in seen)


def pods_and_nodes(pool, gpu):
    """The groups of our manifest that Ray's autoscaler would grow if they were all empty, and the nodes held."""

    def demand():
        requests = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client).pending_resource_requests
        return [
            each
            for each in requests
            if each.request.label_selectors and ("GPU" in each.request.resources_bundle) == gpu
        ]

    outcomes = pool.map(where, count(), 10**6, gpu=gpu)
    requests = wait_for(lambda: next(outcomes) and demand(), "a demand", 120)
    # Closing releases the workers that are busy, which may be all of them.
    nodes = sorted({slot.host for slot in pool._dispatcher.slots._actors})
    outcomes.close()
    for request in requests:
        request.count *= 1000
    manifest = safe_load((REPOSITORY / "deploy/kubernetes/raycluster.yaml").read_text())
    manifest["metadata"]["namespace"] = "urbanloc"
    types = AutoscalingConfig(
        _derive_autoscaling_config_from_ray_cr(manifest), skip_content_hash=True
    ).get_node_type_configs()
    reply = ResourceDemandScheduler().schedule(SchedulingRequest(True, types, resource_requests=requests))
    grown = [each for each in reply.to_launch if each.count > types[each.instance_type].min_worker_nodes]
    return sorted(each.instance_type for each in grown), nodes


class Replica:
    def place(self):
        from urbanloc.platform.http.replica import gpu_index, thread_share

        return {
            "GPUs by rank": [gpu_index(0), gpu_index(1)],
            "threads of 1 and of 4": [thread_share(1), thread_share(4)],
        }


def main():
    found, stores = {}, Stores("", "")
    launcher.start_ray()
    with WorkerPool(stores, None) as pool, WorkerPool(stores, None, urgent=True) as other_job:
        replicas = [ray.remote(num_cpus=0, num_gpus=0.25)(Replica).remote()]
        shared = replicas[0].place.remote()
        with ThreadPoolExecutor() as callers:
            work = (pool, False), (pool, True), (other_job, True)
            on_cpus, on_gpus, of_other_job = callers.map(lambda each: places(*each), work)
        found["CPU work"], found["GPU work"] = ([place for place, _ in each] for each in (on_cpus, on_gpus))
        found["jobs share the GPUs' processes"] = on_gpus == of_other_job
        found["a replica with a quarter of a GPU"] = ray.get(shared)
        replicas.append(ray.remote(num_cpus=0, num_gpus=1)(Replica).remote())
        found["a replica with a whole one"] = ray.get(replicas[1].place.remote())["GPUs by rank"]
        found["GPU work beside it"] = places(pool, gpu=True) == [on_gpus[0]] * 2
        dispatch.GROW_AFTER_SECONDS = 0
        found["pods for GPU work"], found["nodes held by GPU work"] = pods_and_nodes(pool, gpu=True)
        found["pods for CPU work"], found["nodes held by CPU work"] = pods_and_nodes(pool, gpu=False)
    Path(sys.argv[1]).write_text(json.dumps(found, default=repr))


if __name__ == "__main__":
    main()
