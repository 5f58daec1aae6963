"""Named tokens of the HTTP service, each with a role."""

import hashlib
import secrets
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from urbanloc.errors import InputError, NotFoundError
from urbanloc.storage.database import Database

Role = Literal["viewer", "reviewer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""
PREFIX = "urbanloc_"
MAX_NAME_LENGTH = 100


class Token(NamedTuple):
    name: str
    role: Role
    created_at: datetime


class Caller(NamedTuple):
    name: str | None
    """None for the workspace's own token."""
    role: Role

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Tokens:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, name: str, role: Role = "viewer") -> str:
        """Make a token, and return it. It cannot be shown again."""
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()):
            raise InputError(
                f"A token's name has 1 to {MAX_NAME_LENGTH} printable characters, and no space at its ends."
            )
        if role not in ROLES:
            raise InputError(f"There is no role {role!r}. Use one of: {', '.join(ROLES)}.")
        token = PREFIX + secrets.token_hex(32)
        if not self._db.row("tokens.add", name=name, role=role, sha256=_hashed(token)):
            raise InputError(f"There is a token named {name} already. Revoke it first, or choose another name.")
        return token

    def revoke(self, name: str) -> None:
        """Every server refuses the token from its next request on."""
        if not (name.isprintable() and self._db.row("tokens.revoke", name=name)):
            raise NotFoundError(f"There is no token named {name!r}. `urbanloc token list` lists them.")

    def holder(self, token: str) -> Caller | None:
        row = self._db.row("tokens.find", sha256=_hashed(token))
        return Caller(*row) if row else None

    def list(self) -> list[Token]:
        return [Token(*row) for row in self._db.rows("tokens.list")]


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
