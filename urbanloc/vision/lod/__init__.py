"""Localizing on a bare city model, by the silhouette of its buildings. See docs/methods/lod.md."""
