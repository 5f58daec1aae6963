"""Names the files in a source's folder that its reader has no use for."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

NAMED_FILES = 20
"""A warning names so many files of one suffix, and counts the rest."""

_SIDECARS = (
    *("/thumbs.db", "/desktop.ini", ".md5", ".sha1", ".sha256", ".lock"),
    *(".xmp", ".aae", ".thm", ".lrv", ".lrf", ".pp3", ".dop"),
    *(".aux.xml", ".shp.xml", ".ovr", ".rrd", ".sbn", ".sbx", ".qix", ".qpj", ".qml", ".qmd", ".lax", ".gpkg-shm"),
)


def unread_warnings(paths: Iterable[str], what: str) -> list[str]:
    """A warning for each suffix. Sidecars, such as previews, indexes, styles and lock files, need none."""
    named, counts = defaultdict[str, list[str]](list), Counter[str]()
    for path in paths:
        if not path.lower().endswith(_SIDECARS) and not PurePosixPath(path).name.startswith("~$"):
            counts[suffix := PurePosixPath(path).suffix.lower()] += 1
            named[suffix] += [path] * (counts[suffix] <= NAMED_FILES)
    warnings = []
    for suffix, count in sorted(counts.items()):
        rest = f" and {count - NAMED_FILES} more like them" if count > NAMED_FILES else ""
        warnings.append(f"Not read as {what}: {', '.join(named[suffix])}{rest}")
    return warnings
