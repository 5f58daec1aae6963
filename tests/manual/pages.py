"""The manual's pages, the blocks of code in them, and a shell that runs those as a reader would."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_END_OF_BLOCK = "\f"


def blocks(page: Path, *languages: str) -> list[tuple[str, str]]:
    """The language and the code of each fenced block."""
    found = re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def follow(page: Path, folder: Path) -> list[tuple[str, str]]:
    """Runs all of a page's shell and Python blocks."""
    return run(
        [
            code if language == "sh" else f"python <<'END'\n{code}END\n"
            for language, code in blocks(page, "sh", "python")
        ],
        folder,
    )


def run(commands: list[str], folder: Path) -> list[tuple[str, str]]:
    """In one shell, which stops at the first failure. Returns each with what it printed, on stdout and on stderr."""
    script = "".join(f"{command}\nprintf '{_END_OF_BLOCK}'\n" for command in commands)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # A file and not a pipe, which a server that a failed page left behind would hold open.
    with tempfile.TemporaryFile("w+") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script], cwd=folder, env=environment, start_new_session=True, **streams
        )
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
        log.seek(0)
        printed = log.read()
    assert shell.returncode == 0 and "Traceback" not in printed, printed
    return list(zip(commands, printed.split(_END_OF_BLOCK), strict=False))
