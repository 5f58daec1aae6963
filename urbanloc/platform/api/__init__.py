"""The Python API. The command line is a thin layer on it."""

from urbanloc.platform.api.region import Region
from urbanloc.platform.api.workspace import Workspace

__all__ = ["Region", "Workspace"]
