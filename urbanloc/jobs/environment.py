"""Settings of a process, from `URBANLOC_*` environment variables."""

from pathlib import Path
from typing import Annotated, Any

import platformdirs
import pydantic
from pydantic_settings import BaseSettings, NoDecode

from urbanloc.errors import InputError


class Settings(BaseSettings, env_prefix="URBANLOC_", env_ignore_empty=True):
    home: Path = platformdirs.user_data_path("urbanloc")
    database_url: pydantic.SecretStr | None = None
    store: str | None = None
    api_token: pydantic.SecretStr | None = None
    allowed_sources: Annotated[list[str], NoDecode] = []
    """Folders and `s3://` prefixes that jobs submitted over HTTP may read."""
    cpus: pydantic.PositiveInt | None = None
    idle_seconds: pydantic.PositiveFloat = 60
    sql_timeout_s: pydantic.NonNegativeFloat = 600

    @pydantic.field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @pydantic.field_validator("allowed_sources", mode="before")
    @classmethod
    def _listed(cls, places: str | list[str]) -> list[str]:
        return [place.strip() for place in places.split(",") if place.strip()] if isinstance(places, str) else places

    @property
    def store_location(self) -> str:
        if self.store and "://" in self.store:
            return self.store
        return str(Path(self.store or self.home / "blobs").expanduser().resolve())


def read_settings(**given: Any) -> Settings:
    """What is `given`, unless it is None, overrides its variable."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except pydantic.ValidationError as error:
        raise InputError.invalid(error, "Check the URBANLOC_ variable for ") from None
