from urbanloc.platform.api.session import RegionHandle


class GeodataMethods(RegionHandle):
    """Ingesting orthophotos, surface models and LiDAR."""
