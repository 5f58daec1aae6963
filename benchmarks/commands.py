"""What a newcomer waits for: `python -m benchmarks.commands`. Programs and models are downloaded already."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import measured, print_table, step

STOP_SECONDS = 3
"""For an idle server."""


def measure():
    def seconds(*arguments, home="home", **environment):
        environment = os.environ | {"URBANLOC_HOME": f"{folder}/{home}", "URBANLOC_IDLE_SECONDS": "1"} | environment
        with measured() as usage:
            command = [sys.executable, "-m", "urbanloc", *arguments]
            subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
        time.sleep(STOP_SECONDS if home else 0)
        return usage.seconds

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        compiled = {"NUMBA_CACHE_DIR": f"{folder}/compiled"}
        return {
            "`urbanloc --help`, median of 5": statistics.median(seconds("--help", home="") for _ in range(5)),
            "`urbanloc demo` after an install, with Numba's compiling": seconds("demo", **compiled),
            "`urbanloc demo`, in a new workspace after that": seconds("demo", home="second", **compiled),
            '`urbanloc sql "select 1"`, from a stopped server': seconds("sql", "select 1"),
        }


if __name__ == "__main__":
    print_table("Commands", [{"Command": name, "Seconds": value} for name, value in step("commands", measure).items()])
