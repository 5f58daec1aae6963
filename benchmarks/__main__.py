"""Rewrites the tables in docs/benchmarks: `python -m benchmarks [NAME...] [--fresh]`.

Each block on those pages names the benchmark that fills it, and after a `|`, a pattern for the titles of the tables
that it takes. Without names all are run, which takes hours. A page is saved after each block.
"""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil

PAGES = sorted((Path(__file__).parent.parent / "docs/benchmarks").glob("*.md"))
BLOCK = re.compile(r"^(<!-- benchmarks\.(.+?)(?: \| (.+?))? -->)$.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


@cache
def tables(command: str) -> list[tuple[str, str]]:
    fresh = ["--fresh"] if "--fresh" in sys.argv else []
    output = subprocess.check_output([sys.executable, "-m", *f"benchmarks.{command}".split(), *fresh], text=True)
    return re.findall(r"^### (.+)\n\n((?:\|.*\n)+)", output, re.MULTILINE)


@cache
def hardware() -> str:
    import torch

    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.+)", details.read_text())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}, {memory:.0f} GB, {gpu}"


def filled(marker: str, command: str, titles: str | None) -> str:
    taken = [f"**{title}**\n\n{table}" for title, table in tables(command) if re.search(titles or "", title)]
    if not taken:
        sys.exit(f"benchmarks.{command} printed no table for {marker}")
    return "\n".join([marker, *taken, f"`python -m benchmarks.{command}`, on {hardware()}.", "<!-- end -->"])


def main() -> None:
    names = [word for word in sys.argv[1:] if not word.startswith("--")]
    for page in PAGES:
        for block in BLOCK.finditer(page.read_text()):
            if not names or block[2] in names or block[2].split()[0] in names:
                print(block[1], file=sys.stderr)
                text = filled(*block.groups())
                page.write_text(page.read_text().replace(block[0], text))


if __name__ == "__main__":
    main()
