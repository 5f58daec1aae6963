from tests.ingest.rasters.conftest import on_ray, read, workers  # noqa: F401
