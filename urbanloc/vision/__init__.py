"""Algorithms on arrays. Nothing here knows a database, Ray, a file format or a CRS."""
