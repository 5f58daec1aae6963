"""Reads orthophotos into a region."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pyproj
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from urbanloc.errors import InputError
from urbanloc.ingest.files import SourceFile, find_files, list_files
from urbanloc.ingest.georeference import place
from urbanloc.ingest.listing import list_location
from urbanloc.ingest.options import OrthoOptions
from urbanloc.ingest.ortho import slippy
from urbanloc.ingest.ortho.colours import Colours, Stretch, choose_colours, choose_stretch
from urbanloc.ingest.rasters.datasets import Warp, place_dataset
from urbanloc.ingest.rasters.gdal import opened
from urbanloc.ingest.rasters.source import Plan, read_files
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import BucketError

SUFFIXES = {".tif", ".tiff", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".webp", ".img", ".ecw", ".sid"}
SAMPLED_FILES = 16


def ingest(run: Ingestion, options: OrthoOptions) -> None:
    files = slippy.blocks(find_files(run, SUFFIXES, "orthophotos"))

    @cache
    def stretch() -> Stretch | None:
        """Files that join a source later get the stretch of the earlier ones, or seams would show."""
        earlier = run.stores.db.value("rasters.stretch", source=run.source_id)
        return tuple(earlier) if earlier else _measure_stretch(files, options)

    @cache
    def scheme(zoom_folder: str) -> slippy.Scheme:
        return slippy.find_scheme([file for file in files if file.name.rpartition("/")[0] == zoom_folder])

    def plan(file: SourceFile) -> Plan:
        if slippy.is_tile(file):
            west, north, size = slippy.corner(file, order := scheme(file.name.rpartition("/")[0]))
            placement = place(run, pyproj.CRS(slippy.CRS), west + size / 2, north - size / 2, options)
            return Plan(placement, [slippy.Mosaic(run.region, file, placement, order)])
        with opened(file) as dataset:
            colours = _colours(dataset, options)
            placement = place_dataset(run, file, dataset, options)
            if _is_deep(dataset):
                colours = replace(
                    colours, stretch=options.stretch or stretch() or choose_stretch(colours.sample(dataset))
                )
            if not options.bands and not colours.alpha and ColorInterp.alpha in dataset.colorinterp:
                run.warn_once(
                    "band 4 is tagged as alpha but looks like infrared, and is left out. If not: --bands rgba"
                )
            tasks = Warp(run.region, file, placement, "ortho", colours).tasks(dataset)
        return Plan(placement, tasks, stretch=None if options.stretch else colours.stretch)

    read_files(run, files, options, plan, "ortho tiles")


def shared_stretch(locations: Iterable[str], options: OrthoOptions) -> Stretch | None:
    """One stretch for sources that are ingested together, if any has more than 8 bits."""
    files = []
    for location in locations:
        with suppress(InputError, BucketError):  # A bad source is reported when its turn comes.
            files += list_files(list_location(location), SUFFIXES, lambda *_: None)
    return _measure_stretch(files, options)


def _measure_stretch(files: list[SourceFile], options: OrthoOptions) -> Stretch | None:
    samples = []
    for file in files[:: len(files) // SAMPLED_FILES + 1]:
        with suppress(InputError), opened(file) as dataset:  # A bad file is reported when its turn comes.
            if _is_deep(dataset):
                samples.append(_colours(dataset, options).sample(dataset))
    return choose_stretch(np.concatenate(samples)) if samples else None


def _colours(dataset: DatasetReader, options: OrthoOptions) -> Colours:
    return choose_colours(dataset, options.bands, options.nodata, options.keep_borders)


def _is_deep(dataset: DatasetReader) -> bool:
    return bool(dataset.count) and dataset.dtypes[0] != "uint8" and dataset.colorinterp[0] != ColorInterp.palette
