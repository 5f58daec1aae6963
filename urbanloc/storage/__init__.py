"""PostGIS and the blob store."""
