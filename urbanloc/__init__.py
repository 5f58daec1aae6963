"""A city's street photos and geodata as a living 3D map in PostGIS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from urbanloc.errors import UrbanlocError

if TYPE_CHECKING:
    from urbanloc.platform.api.region import Region
    from urbanloc.platform.api.workspace import Workspace

__all__ = ["Region", "UrbanlocError", "Workspace"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `urbanloc --help` and `urbanloc.vision` import no database driver.
    if name in __all__:
        return getattr(import_module(f"urbanloc.platform.api.{name.lower()}"), name)
    raise AttributeError(f"module 'urbanloc' has no attribute {name!r}")
