"""The baseline for structure from motion: pycolmap's own pipelines, with their default options."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pycolmap

from urbanloc.geo.frame import Frame, utm_crs
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.tags import read_tags

MAPPERS = {"incremental": pycolmap.incremental_mapping, "global": pycolmap.global_mapping}


class StockColmap:
    """Extracts and matches once. Each mapper's time includes that."""

    def __init__(self, photos: Path, scratch: Path) -> None:
        pycolmap.logging.minloglevel = 3
        self._photos, self._scratch, self._database = photos, scratch, scratch / "colmap.db"
        folder = PhotoFolder(photos)
        self._tags = {name: folder.describe(name, read_tags(folder.read(name))) for name in folder.paths}
        first, reader = next(iter(self._tags.values())), pycolmap.ImageReaderOptions()
        self._frame = Frame(utm_crs(first.lon, first.lat))
        if first.camera_source == "given":
            reader.camera_model, reader.camera_params = first.camera_model, ",".join(map(str, first.camera_params))
        started = time.perf_counter()
        pycolmap.extract_features(
            self._database, photos, list(self._tags), camera_mode=pycolmap.CameraMode.SINGLE, reader_options=reader
        )
        pycolmap.match_sequential(self._database)
        self._matching_seconds = time.perf_counter() - started

    def map(self, mapper: str, seed: int) -> tuple[float, pd.DataFrame]:
        """The seconds taken, and the largest model's cameras, fitted to GPS."""
        options = pycolmap.GlobalPipelineOptions() if mapper == "global" else pycolmap.IncrementalPipelineOptions()
        options.random_seed = seed
        started = time.perf_counter()
        models = MAPPERS[mapper](self._database, self._photos, self._scratch / f"{mapper}-{seed}", options=options)
        cameras = self._cameras(max(models.values(), key=lambda model: model.num_reg_images())) if models else None
        seconds = self._matching_seconds + time.perf_counter() - started
        columns = ["name", "lon", "lat", "alt", "heading", "pitch", "roll"]
        return seconds, pd.DataFrame(cameras, columns=columns).assign(pose_source="sfm")

    def _cameras(self, model: pycolmap.Reconstruction) -> list[tuple]:
        images = [model.images[image_id] for image_id in model.reg_image_ids()]
        tags = [self._tags[image.name] for image in images]
        fixes = np.array([(*self._frame.from_lonlat(each.lon, each.lat), each.alt or 0) for each in tags])
        origin = fixes.mean(axis=0)
        model.transform(pycolmap.estimate_sim3d([image.projection_center() for image in images], fixes - origin))
        centers = origin + [image.projection_center() for image in images]
        lon, lat = self._frame.to_lonlat(*centers[:, :2].T)
        rotations = np.array([image.cam_from_world().rotation.matrix() for image in images])
        attitudes = self._frame.attitudes(lon, lat, rotations)
        return list(zip([image.name for image in images], lon, lat, centers[:, 2], *attitudes.T, strict=True))
