from urbanloc.platform.api.session import RegionHandle


class CityModelMethods(RegionHandle):
    """Ingesting buildings, and rendering views of the region."""
