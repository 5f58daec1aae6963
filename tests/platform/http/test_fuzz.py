"""Schemathesis on every route."""

import os
import subprocess
import sys
from functools import partial

from tests.platform.http.serving import TOKEN, served
from urbanloc import Workspace
from urbanloc.demo.geodata import HEIGHTS

EXAMPLES = os.environ.get("URBANLOC_FUZZ_EXAMPLES", "5")

# Names that exist, or nearly every request would end at a 404.
CONFIG = """
[dictionaries.regions]
values = ["city"]

[dictionaries.collections]
values = ["buildings", "objects", "cameras"]

[parameters]
"path.region" = { dictionary = "regions", probability = 0.8 }
"path.collection" = { dictionary = "collections", probability = 0.8 }
"""


def test_no_request_gets_a_server_error(alone, flight, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    alone.region("city").ingest_buildings(flight.buildings, heights=HEIGHTS)
    with served(partial(Workspace, alone.home)) as client:
        command = [sys.executable, "-m", "schemathesis.cli", "run", str(client.base_url.join("/openapi.json"))]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error", "--no-color"]
        command += ["--seed", "1", "--max-examples", EXAMPLES, "--suppress-health-check", "all"]
        command += ["--phases", "examples,fuzzing" if int(EXAMPLES) < 20 else "examples,coverage,fuzzing"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    print(done.stdout)
    assert done.returncode == 0 and "Test cases:" in done.stdout, done.stderr
