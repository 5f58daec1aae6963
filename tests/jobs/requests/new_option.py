"""Declares a new option of `localize`, uses it through each interface, and prints the values that reach a worker."""

import sys
from pathlib import Path

from urbanloc.jobs.localize import options


class WithNewOption(options.LocalizeOptions):
    min_inliers: int = 0
    """Refuse a pose with fewer."""


options.LocalizeOptions = WithNewOption


def main(name, mask):
    from tests.platform.http.serving import served
    from urbanloc import Workspace
    from urbanloc.jobs.localize.worker import Outcome, RegionLocalizers
    from urbanloc.jobs.queue import work
    from urbanloc.platform import cli

    received = []
    RegionLocalizers.__call__ = lambda _, batch, query: received.append(batch.options.min_inliers) or Outcome("lod")
    cli.program()(["localize", name, mask, "--masks", "--min-inliers", "1"], standalone_mode=False)
    with Workspace() as workspace, served() as client:
        region = workspace.region(name)
        region.localize(mask, masks=True, min_inliers=2)
        client.post(f"/regions/{name}/localize?masks=true&min_inliers=3", content=Path(mask).read_bytes())
        upload = client.post("/uploads", files={"files": ("mask.png", Path(mask).read_bytes())}).json()["path"]
        body = {"paths": [upload], "masks": True, "min_inliers": 5}
        for job in (
            workspace.jobs.submit(region.localize, mask, masks=True, min_inliers=4),
            workspace.jobs.get(client.post(f"/regions/{name}/jobs/localize", json=body).json()["id"]),
        ):
            workspace.jobs.cancel(job.id)
            workspace._session.stores.db.connection.execute(f"set urbanloc.job = {job.id}")
            work.perform(workspace._session, job.id, name, job.call)
    print(received)


if __name__ == "__main__":
    main(*sys.argv[1:])
