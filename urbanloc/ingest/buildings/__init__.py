"""Reads city models and footprints into a region. See docs/buildings.md."""
