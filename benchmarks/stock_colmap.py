"""The baseline for structure from motion: pycolmap's global pipeline, which is its faster one, with default options."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pycolmap

from urbanloc.geo.frame import Frame, utm_crs
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.tags import PhotoTags, read_tags


def stock_colmap(photos: Path) -> tuple[float, pd.DataFrame]:
    """Returns the seconds taken, and the largest model's cameras, fitted to GPS."""
    pycolmap.logging.minloglevel = 3
    folder, reader = PhotoFolder(photos), pycolmap.ImageReaderOptions()
    tags = {name: folder.describe(name, read_tags(folder.read(name))) for name in folder.paths}
    if (first := next(iter(tags.values()))).camera_source == "given":
        reader.camera_model, reader.camera_params = first.camera_model, ",".join(map(str, first.camera_params))
    with tempfile.TemporaryDirectory() as scratch:
        database, started = Path(scratch, "colmap.db"), time.perf_counter()
        pycolmap.extract_features(
            database, photos, list(tags), camera_mode=pycolmap.CameraMode.SINGLE, reader_options=reader
        )
        pycolmap.match_sequential(database)
        options = pycolmap.GlobalPipelineOptions(random_seed=0)
        models = pycolmap.global_mapping(database, photos, Path(scratch, "model"), options=options)
        cameras = _cameras(max(models.values(), key=lambda model: model.num_reg_images()), tags) if models else None
        seconds = time.perf_counter() - started
    columns = ["name", "lon", "lat", "alt", "heading", "pitch", "roll"]
    return seconds, pd.DataFrame(cameras, columns=columns).assign(pose_source="sfm")


def _cameras(model: pycolmap.Reconstruction, by_name: dict[str, PhotoTags]) -> list[tuple]:
    images = [model.images[image_id] for image_id in model.reg_image_ids()]
    tags = [by_name[image.name] for image in images]
    frame = Frame(utm_crs(tags[0].lon, tags[0].lat))
    fixes = np.array([(*frame.from_lonlat(each.lon, each.lat), each.alt or 0) for each in tags])
    origin = fixes.mean(axis=0)
    model.transform(pycolmap.estimate_sim3d([image.projection_center() for image in images], fixes - origin))
    centers = origin + [image.projection_center() for image in images]
    lon, lat = frame.to_lonlat(*centers[:, :2].T)
    attitudes = frame.attitudes(lon, lat, np.array([image.cam_from_world().rotation.matrix() for image in images]))
    return list(zip([image.name for image in images], lon, lat, centers[:, 2], *attitudes.T, strict=True))
