import re

import pydantic

from urbanloc.options import Options


class ServeOptions(Options):
    port: int = pydantic.Field(8000, ge=0, le=65535)
    """The port to listen on. 0 picks a free one."""
    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 serves other machines too."""
    replicas: pydantic.PositiveInt | None = None
    """How many photos to localize at once. By default, it depends on the cluster's size."""
    gpus: float | None = pydantic.Field(None, ge=0, le=1)
    """Each replica's share of a GPU. By default 0.25, if there are any."""
    jobs: pydantic.NonNegativeInt = 1
    """How many jobs to run at once. 0 leaves jobs and schedules to other servers."""
    base_map: str | None = None
    """Raster tiles to draw under the web map, as a URL with {z}, {x} and {y}. Browsers then ask that host for them."""
    base_map_credit: str | None = None
    """The attribution that the base map's licence asks for."""

    @pydantic.field_validator("base_map")
    @classmethod
    def _names_tiles(cls, url: str) -> str:
        """Its host goes into the page's content security policy."""
        has_tile = all(f"{{{name}}}" in url for name in "zxy") or "{bbox-epsg-3857}" in url
        if not (re.fullmatch(r"https?://[A-Za-z0-9.-]+(:[0-9]+)?/\S*", url) and has_tile):
            raise ValueError("give a URL of one host, such as https://tiles.example.org/{z}/{x}/{y}.png")
        return url
