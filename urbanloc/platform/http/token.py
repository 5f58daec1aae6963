"""The bearer token: `URBANLOC_API_TOKEN`, or else one that is made once and kept in the workspace."""

import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from urbanloc.errors import InputError, SetupError
from urbanloc.jobs.environment import Settings


def api_token(settings: Settings) -> str:
    if settings.api_token:
        return _checked(settings.api_token.get_secret_value(), "URBANLOC_API_TOKEN")
    path = settings.home / "api-token"
    try:
        if not path.exists():
            _create(path)
        if path.stat().st_mode & 0o077:  # As a copy of the workspace may leave it.
            path.chmod(0o600)
        return _checked(path.read_text("utf-8-sig", errors="replace"), str(path))
    except OSError as error:
        raise SetupError(f"Cannot keep the token in {path}: {error.strerror}. Set URBANLOC_API_TOKEN.") from None


def _create(path: Path) -> None:
    """It is private and whole from the start, and of two servers that start at once, both get the first one's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(32), file=draft, flush=True)
        path.hardlink_to(draft.name)


def _checked(text: str, origin: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise InputError(f"{origin} must hold a token: ASCII letters, digits and punctuation, without spaces.")
    return token
