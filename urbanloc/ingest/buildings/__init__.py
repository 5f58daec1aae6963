"""Reads city models and footprints into a region. See docs/buildings.md."""

from urbanloc.ingest.buildings.source import ingest

__all__ = ["ingest"]
