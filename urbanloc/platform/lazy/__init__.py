"""City-wide reads with Dask on Ray: rasters as arrays, and layers as frames."""
