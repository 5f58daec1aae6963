import hashlib
from functools import cache
from pathlib import Path


@cache
def code_version() -> str:
    """A hash of the package's code, since two installs from git can differ under one version number."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.sql")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
