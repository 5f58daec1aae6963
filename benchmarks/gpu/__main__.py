"""`python -m benchmarks.gpu [--device cpu] [NAME...]` needs only `urbanloc.vision` and its libraries, and no network.

Each path runs directly, and then as in a build: through the GPU's server, fed by many workers. A child process that
sees no GPU computes the CPU's results. With `--device cpu` both processes use the CPU, on small inputs and shallow
models, which shows only that this program works. It exits with 1 if a path fails or disagrees.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

from benchmarks.tables import print_table

CHECKED = 2
"""So many inputs of each path are compared."""


def rate(work, count, repeats):
    """Inputs a second, at best. Each path ends by copying its result to the host, so nothing is left running."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work(count)
        seconds.append(time.perf_counter() - started)
    return count / min(seconds)


def measure(case, expected, is_small):
    from benchmarks.gpu import serving

    found, count, repeats = case.result(CHECKED), *((CHECKED, 1) if is_small else (case.count, 3))
    assert np.nanstd(expected) > 0, "The CPU's result is the same everywhere, so agreeing with it would show nothing."
    row = {"Input": case.input, "A second": rate(case.ours, count, repeats)}
    with serving.attached():
        agreement = min(case.agreement(each, expected) for each in (found, case.result(CHECKED)))
        row |= serving.throughput(case.ours, count, seconds=0 if is_small else 3)
    if case.plain:
        row["Agreement with the plain way"] = f"{case.agreement(found, case.plain_result(CHECKED)):.4f}"
        row["The plain way, a second"] = rate(case.plain, count, repeats)
    return {"Agreement with the CPU": f"{agreement:.4f}", "Passes": "yes" if agreement >= case.least else "NO"} | row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Only the paths whose names hold one of these.")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--fresh", action="store_true", help="Has no effect, since no result is kept.")
    parser.add_argument("--results", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if options.device == "cpu" or options.results:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch

    from benchmarks.gpu import serving
    from benchmarks.gpu.cases import CASES
    from benchmarks.gpu.models import provide_weights

    is_small = options.device == "cpu"
    cases = {name: make for name, make in CASES.items() if any(part in name for part in options.names or [""])}
    if not cases:
        sys.exit(f"No path has such a name. There are: {', '.join(CASES)}.")
    if options.results:
        for name, make in cases.items():
            np.save(options.results / name, make(is_small).result(CHECKED))
        return
    if not is_small and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. With --device cpu, this program runs small without one.")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        provide_weights(Path(folder))
        subprocess.run([sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--results", folder], check=True)
        for name, make in cases.items():
            try:
                rows.append({"Path": name} | measure(make(is_small), np.load(f"{folder}/{name}.npy"), is_small))
            except Exception:
                traceback.print_exc()
                rows.append({"Path": name, "Passes": "NO"})
            print(f"{name} passes: {rows[-1]['Passes']}", file=sys.stderr)
    if not is_small:
        rows += [{"Path": name, "Passes": "yes" if passes else "NO"} for name, passes in serving.faults()]
    print_table("Small inputs on the CPU" if is_small else f"CUDA paths on {torch.cuda.get_device_name()}", rows)
    sys.exit(any(row["Passes"] != "yes" for row in rows))


if __name__ == "__main__":
    main()
