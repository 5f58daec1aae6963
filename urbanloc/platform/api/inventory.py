from urbanloc.platform.api.session import RegionHandle


class InventoryMethods(RegionHandle):
    """Mapillary, asset registers and reviews."""
