"""Writing a region's layers to files."""

import shutil
import tempfile
from pathlib import Path

from urbanloc.errors import InputError
from urbanloc.geo.frame import parse_crs
from urbanloc.platform.api.session import Session
from urbanloc.platform.export.views import export_view, read_layer
from urbanloc.storage.regions import RegionRecord

__all__ = ["export", "read_layer"]


def export(session: Session, region: RegionRecord, layer: str, path: Path, crs: str | None) -> int:
    """Written beside the target and then moved into place, so that a failure leaves an older file whole."""
    target_crs = None if crs is None else parse_crs(crs)
    try:
        with tempfile.TemporaryDirectory(prefix=".urbanloc-", dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            if layer in ("colmap", "points"):
                from urbanloc.platform.export.sfm import export_sfm

                count = export_sfm(session.stores, region, layer, draft, target_crs)
            else:
                count = export_view(session, region, layer, draft, target_crs)
            if draft.is_dir():
                shutil.copytree(draft, path, dirs_exist_ok=True, copy_function=shutil.move)
            else:
                draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    return count
