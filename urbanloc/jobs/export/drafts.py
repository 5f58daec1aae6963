"""Files are written beside their target and then moved into place, so that a failure leaves an older one whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from urbanloc.errors import writing_to


@contextmanager
def folder_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the target's disk. A failure to write, inside the block too, names the target."""
    with writing_to(target), tempfile.TemporaryDirectory(prefix=".urbanloc-", dir=target.parent) as folder:
        yield Path(folder).absolute()
