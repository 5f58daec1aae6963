"""Hands vector files to GDAL, which is let read that file and those beside it, and nothing else."""

import logging
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import geopandas as gpd
import ijson
import pyogrio
import pyogrio.errors

from urbanloc.errors import InputError
from urbanloc.ingest.files import GEODATABASE, SourceFile
from urbanloc.ingest.formats.json_file import JsonError, stream_json
from urbanloc.ingest.formats.text import decoded

log = logging.getLogger(__name__)

MAX_BYTES = 2**30

# GDAL tells formats by their first kilobytes, whatever the suffix, and pyogrio takes no list of drivers.
_POINTERS = re.compile(
    rb"<OGR\w+DataSource|WFS_Capabilities|gdal_streamed_alg|IsSeamless|(?m:^\s*(?i:open\s+table)\s)"
    rb"""|"crs"\s*:\s*\{[^{}]*(\{[^{}]*\}[^{}]*)?"type"\s*:\s*"(?i:link|url)\""""
)
_OFFLINE = {
    **dict.fromkeys(("GDAL_HTTP_PROXY", "GDAL_HTTPS_PROXY"), "none://none"),  # No such scheme, so curl gives up.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "SPATIALITE_LOAD": "NO",  # Its virtual tables read other files.
    "OGR_SQLITE_STATIC_VIRTUAL_OGR": "NO",
    "GML_DOWNLOAD_SCHEMA": "NO",
    "GML_USE_SCHEMA_IMPORT": "NO",
}


def read_frame(file: SourceFile, layer: str | None, how_to_choose: str) -> gpd.GeoDataFrame:
    """A whole layer. Errors name the file."""
    try:
        for part in file.parts:
            part.check_size(MAX_BYTES)
        with vector_path(file, "a vector file") as (path, how):
            if file.suffix in (".parquet", ".geoparquet"):
                with file.open() as stream:
                    return gpd.read_parquet(stream).reset_index(drop=True)
            layers = gpd.list_layers(path).dropna()["name"].tolist()
            if not layers:
                raise InputError("it holds no geometries. Save a table of coordinates as CSV.")
            if layer not in layers and (layer or len(layers) > 1):
                raise InputError(f"it has the layers {', '.join(layers)}. {how_to_choose}")
            return gpd.read_file(path, layer=layer or layers[0], on_invalid="fix", **how)
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None


@contextmanager
def vector_path(file: SourceFile, what: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The path and the options to give pyogrio, whose errors in the block become ours."""
    with file.local() as local, warnings.catch_warnings(action="ignore"):
        if local.suffix == ".vrt" or _POINTERS.search(local.head(2**16)):
            raise InputError("it points to other files or addresses, which are not followed. Give the data itself.")
        if local.suffix == ".shp" and not any(part.suffix == ".dbf" for part in local.beside):
            raise InputError("its .dbf, which holds its columns, is missing. Copy all the parts of the shapefile.")
        if local.suffix in (".geojson", ".json"):
            _check_features(local)
        path = local.gdal_path.rpartition("/")[0] if local.suffix == GEODATABASE else local.gdal_path
        earlier = {name: pyogrio.get_gdal_config_option(name) for name in _OFFLINE}
        pyogrio.set_gdal_config_options(_OFFLINE)
        try:
            with _no_way_round_the_proxy():
                yield path, {"WRITE_GFS": "NO"} if local.suffix in (".gml", ".xml") else _encoding(local)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, ValueError, OSError) as error:
            cause = str(error).partition("; It might help")[0]  # GDAL's advice is for its own programs.
            raise InputError(f"it cannot be read as {what}: {cause.replace(path, file.base_name)}") from None
        finally:
            pyogrio.set_gdal_config_options(earlier)


def _encoding(file: SourceFile) -> dict[str, str]:
    """Without a .cpg, GDAL goes by the language byte of the .dbf, which writers of UTF-8 leave at 0 or at ANSI."""
    beside = {part.suffix: part for part in file.beside}
    if file.suffix != ".shp" or ".cpg" in beside or (len(head := beside[".dbf"].head(32))) < 32:
        return {}
    header_bytes, record_bytes = struct.unpack_from("<HH", head, 8)
    with beside[".dbf"].open() as table:
        names = b"".join(re.findall(rb"(?s)(.{11}).{21}", table.read(header_bytes)[32:]))
        batches = iter(lambda: table.read(10_000 * record_bytes), b"")
        if (sample := next((batch for batch in chain([names], batches) if not batch.isascii()), None)) is None:
            return {}
    if (text := decoded(sample)) and text.encoding == "utf_8":
        return {"encoding": "UTF-8"}
    if not head[29]:
        log.warning("%s names no encoding, and is read as Latin-1. Name any other in a .cpg beside it.", file.base_name)
        return {"encoding": "ISO-8859-1"}
    return {}


def _check_features(file: SourceFile) -> None:
    """GDAL drops a member of another type without a word. Esri's JSON has `attributes` and no type."""
    with suppress(JsonError):  # GDAL also takes NaN and trailing commas, and names what it does not take.
        for number, feature in enumerate(stream_json(file.open, ijson.items, "features.item"), 1):
            if isinstance(feature, dict) and feature.get("type") != "Feature" and "attributes" not in feature:
                raise InputError(f'its feature {number} has the type {feature.get("type")!r}. Write "Feature".')


@contextmanager
def _no_way_round_the_proxy() -> Iterator[None]:
    """curl takes its exceptions from `no_proxy` if that is set, and our S3 client takes them from `NO_PROXY`."""
    if not (exceptions := os.environ.get("no_proxy") or os.environ.get("NO_PROXY")):
        yield
        return
    os.environ.update(NO_PROXY=os.environ.get("NO_PROXY") or exceptions, no_proxy="none.invalid")
    try:
        yield
    finally:
        os.environ.update(no_proxy=exceptions)
