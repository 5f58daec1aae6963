"""Programs from conda-forge, installed at first use, so that `pip install` is the whole set-up."""

import asyncio
import hashlib
import logging
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from urbanloc.errors import SetupError
from urbanloc.storage.locks import locked

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if folder := os.environ.get("URBANLOC_CACHE"):
        return Path(folder).expanduser().resolve()
    # Root's home is private, and root runs PostgreSQL as another user.
    return platformdirs.site_cache_path("urbanloc") if os.geteuid() == 0 else platformdirs.user_cache_path("urbanloc")


def installed(name: str, packages: Sequence[str]) -> Path:
    """The prefix that holds these packages, with their programs in `bin`."""
    prefix = cache_folder() / f"{name}-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(prefix.with_suffix(".lock")):
            if not complete.exists():
                log.info("Installing %s from conda-forge into %s", name, prefix)
                shutil.rmtree(prefix, ignore_errors=True)
                with ThreadPoolExecutor(1) as thread:  # A notebook's own thread already runs an event loop.
                    thread.submit(asyncio.run, _install(packages, prefix)).result()
                complete.touch()
    except Exception as error:
        raise SetupError(
            f"Cannot install {name} from conda-forge into {prefix}: {error}. "
            "Check the connection, or set URBANLOC_CACHE to a folder that you can write to."
        ) from error
    finally:
        os.umask(umask)
    return prefix


async def _install(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=prefix.parent / "repodata")
    records = await rattler.solve(["conda-forge"], packages, gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
