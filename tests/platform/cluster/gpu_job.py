"""Runs on the head of a site whose node `north` has two CPUs, and `south` two CPUs and two declared GPUs."""

import json
import os
import socket
import sys
import time
from itertools import count, takewhile
from pathlib import Path

import ray
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from yaml import safe_load

from tests.platform.cluster.site import REPOSITORY, wait_for
from urbanloc.platform.cluster import dispatch, launcher, placement
from urbanloc.platform.cluster.pool import WorkerPool
from urbanloc.storage.stores import Stores


def where(*_):
    time.sleep(0.01)
    return f"{socket.gethostname()}:{os.environ['CUDA_VISIBLE_DEVICES']}"


def places(pool, gpu):
    """Hands out work until two workers have had some."""
    seen = set()
    items = takewhile(lambda _: len(seen) < 2, count())
    for _, outcome in pool.map(lambda *_: (where(), os.getpid()), items, 1000, gpu=gpu):
        seen.add(outcome)
    return sorted(place for place, _ in seen)


def faulty(_, item):
    """A CUDA error is sticky: it fails all later work of its process."""
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        if item == "too large":
            raise RuntimeError("CUDA out of memory. Tried to allocate 90.00 GiB.")
        if item == "breaks once" and not Path("/tmp/broke").exists():
            Path("/tmp/broke").touch()
            os.environ["BROKEN"] = "1"
        if "BROKEN" in os.environ:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return where()


def pods_started(pool, gpu):
    """The groups of our manifest that Ray's autoscaler would grow for this work, if they were all empty."""

    def demand():
        requests = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client).pending_resource_requests
        return [
            each
            for each in requests
            if each.request.label_selectors and ("GPU" in each.request.resources_bundle) == gpu
        ]

    outcomes = pool.map(where, count(), 10**6, gpu=gpu)
    requests = wait_for(lambda: next(outcomes) and demand(), "a demand", 120)
    outcomes.close()
    for request in requests:
        request.count *= 1000
    manifest = safe_load((REPOSITORY / "deploy/kubernetes/raycluster.yaml").read_text())
    manifest["metadata"]["namespace"] = "urbanloc"
    types = AutoscalingConfig(
        _derive_autoscaling_config_from_ray_cr(manifest), skip_content_hash=True
    ).get_node_type_configs()
    reply = ResourceDemandScheduler().schedule(SchedulingRequest(True, types, resource_requests=requests))
    return sorted(
        each.instance_type for each in reply.to_launch if each.count > types[each.instance_type].min_worker_nodes
    )


class Replica:
    def gpus(self):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    def threads(self, count):
        from urbanloc.platform.http.replica import thread_share

        return thread_share(count)


def main():
    found, stores = {}, Stores("", "")
    launcher.start_ray()
    with WorkerPool(stores, None) as pool:
        found["CPU work"], found["GPU work"] = places(pool, gpu=False), places(pool, gpu=True)
        replicas = []
        for share in (1, 0.25):
            replicas.append(ray.remote(num_cpus=0, num_gpus=share)(Replica).remote())
            found[f"a replica that reserves {share}"] = ray.get(replicas[-1].gpus.remote(), timeout=120)
        found["threads of one of 1 and of 4 replicas"] = ray.get(
            [replicas[0].threads.remote(count) for count in (1, 4)]
        )
        found["faults"] = dict(pool.map(faulty, ["breaks once", "next", "too large", "in the pause"], 1, gpu=True))
        placement.time = type("Later", (), {"monotonic": lambda: time.monotonic() + placement.GPU_PAUSE_SECONDS})
        found["after the pause"] = [place for _, place in pool.map(where, range(2), 1, gpu=True)]
        dispatch.GROW_AFTER_SECONDS = 0
        found["pods for GPU work"] = pods_started(pool, gpu=True)
        found["nodes held by GPU work"] = sorted({slot.host for slot in pool._dispatcher.slots._actors})
        found["pods for CPU work"] = pods_started(pool, gpu=False)
        found["nodes held by CPU work"] = sorted({slot.host for slot in pool._dispatcher.slots._actors})
    Path(sys.argv[1]).write_text(json.dumps(found, default=repr))


if __name__ == "__main__":
    main()
