"""Three Ray nodes build one street, undisturbed and through each fault alone: `python -m benchmarks.cluster`.

It needs root, for network namespaces. The nodes share this machine's cores, so nothing is timed.
"""

from functools import partial

import numpy as np

from benchmarks.harness import print_table, scratch_workspace, step
from tests.jobs.stages.sfm.surveys import poses
from tests.platform.cluster import faults
from tests.platform.cluster.site import running_site
from urbanloc import Workspace

FAULTS = {
    "none": None,
    "worker killed": (faults.worker_killed, "match"),
    "driver killed": (faults.driver_killed, "reconstruct"),
    "PostgreSQL restarted": (faults.postgres_restarted, "align"),
    "store down": (faults.store_down, "features"),
    "node killed": (faults.node_killed, "features"),
}


def measure(site, files, expected, fault):
    name = fault.replace(" ", "-").lower()
    faults.ingest(site, name, files)
    build = faults.Build(site, name)
    if FAULTS[fault]:
        build.suffer(*FAULTS[fault])
    build.finish()
    with Workspace(database_url=site.postgres.url) as built:
        faults.assert_same_map(region := built.region(name), expected)
        apart = np.linalg.norm(poses(region)[1] - poses(expected)[1], axis=1).max()
        counts = {layer.capitalize(): len(region.layer(layer)) for layer in ("cameras", "objects", "sightings")}
    return {"Fault": fault, **counts, "Poses from one node's, mm": 1000 * apart}


if __name__ == "__main__":
    with scratch_workspace() as (workspace, folder), running_site(folder) as site:
        files = faults.build_on_one_node(expected := workspace.region("one-node"), folder / "survey")
        site.wait_until_ready()
        rows = [step(f"cluster-{fault}", partial(measure, site, files, expected, fault)) for fault in FAULTS]
    print_table("Three nodes", rows)
