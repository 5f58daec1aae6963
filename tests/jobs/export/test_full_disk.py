import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.ingest.rasters.samples import UTM, write_raster
from tests.jobs.export.test_layers import ADD_OBJECTS


def test_a_full_disk_is_named_at_whatever_point_it_fills(new_region, stores, tmp_path, in_process):
    (disk := tmp_path / "disk").mkdir()
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    region = new_region(crs=f"{UTM}+7837")
    many = ADD_OBJECTS.replace("(0, 24)", "(0, 1500)")
    stores.db.connection.execute(many, {"first": 2**54 + 10_000 * region._record.id, "region": region._record.id})
    region.ingest_dsm(write_raster(tmp_path / "a.tif", np.random.default_rng(0).random((600, 600), np.float32)))
    command = [*mounted, sys.executable, "-m", "tests.jobs.export.full_disk", region.name, disk]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors = {kind: set(outcomes) - {"whole"} for kind, outcomes in json.loads(done.stdout).items()}
    assert errors == {kind: {f"Cannot write {disk}/a.{kind}: No space left on device."} for kind in errors}
