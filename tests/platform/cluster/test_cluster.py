import json
import shutil

import pytest

from tests.platform.cluster import faults
from tests.platform.cluster.site import REPOSITORY, can_make_namespaces, running_site
from urbanloc import Workspace

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="needs root and iproute2, on Linux")


def test_three_nodes_build_the_map_of_one_through_every_fault(region, tmp_path, in_process):
    other_code = shutil.copytree(REPOSITORY / "urbanloc", tmp_path / "other/urbanloc").parent
    (other_code / "urbanloc/newer.py").write_text("NEWER = True\n")

    with running_site(tmp_path) as site:
        files = faults.build_on_one_node(region, tmp_path / "survey")
        site.wait_until_ready()
        faults.ingest(site, "town", files)
        build, south = faults.Build(site, "town"), site.nodes["south"]
        build.suffer(faults.node_killed, "features")
        # PostgreSQL would notice within a minute, and until then its lock would keep the next fault waiting.
        site.query("select pg_terminate_backend(pid) from pg_stat_activity where client_addr = %s", south.address)
        build.suffer(faults.postgres_restarted, "features")
        south.start(code=other_code)
        build.suffer(faults.store_down, "features")
        build.notices("The node south is refused: it runs another version")
        build.suffer(faults.worker_killed, "match")
        build.suffer(faults.driver_killed, "reconstruct")
        build.finish()
        with Workspace(tmp_path / "home", database_url=site.postgres.url) as built:
            faults.assert_same_map(built.region("town"), region)

        south.kill()
        south.start(RAY_gcs_rpc_server_reconnect_timeout_s="2")
        south.wait_until_ready()
        site.head.kill()
        south.wait_until_it_fails()
        assert "has not answered for 2 s" in south.log.read_text()


def test_work_is_placed_by_what_it_uses(tmp_path):
    """The GPUs are only declared."""
    starts = {
        "head": {"options": ["--cpus", "2"]},
        "south": {"options": ["--cpus", "2", "--gpus", "2", "--gpu-work-only"], "CUDA_VISIBLE_DEVICES": "5,7"},
    }
    with running_site(tmp_path, has_stores=False, **starts) as site:
        site.wait_until_ready()
        site.head.run("/tmp/found.json", module="tests.platform.cluster.gpu_job")
    assert json.loads((site.head.disk / "found.json").read_text()) == {
        "CPU work": ["head:", "head:"],
        "GPU work": ["south:5", "south:7"],
        "jobs share the GPUs' processes": True,
        "a replica with a quarter of a GPU": {"GPUs by rank": [0, 1], "threads of 1 and of 4": [2, 1]},
        "a replica with a whole one": [1, 1],
        "GPU work beside it": True,
        "pods for GPU work": ["gpu"],
        "nodes held by GPU work": ["south"],
        "pods for CPU work": ["cpu"],
        "nodes held by CPU work": ["head"],
    }
