"""A region's layers, points and rendered views, as frames, arrays and files."""
