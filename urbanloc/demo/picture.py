"""A picture of the demo's map beside the truth, with one photo and the map's own view from that photo's pose."""

import tempfile
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from urbanloc.demo.files import TownFiles
from urbanloc.ingest import pixels
from urbanloc.platform.api.region import Region
from urbanloc.vision.arrays import Array

_PAPER, _INK, _TRACK, _FAULT = "#14171c", "#e8eaed", "#7fd1ff", "#ff5d73"
_STYLES = {
    "traffic_sign": ("#ff8c42", "^"),
    "traffic_light": ("#6ee7a0", "D"),
    "street_light": ("#ffe066", "*"),
    "pole": ("#c9ced6", "."),
    "bench": ("#d9a066", "s"),
    "trash_can": ("#2ec4b6", "p"),
    "manhole": ("#a78bfa", "o"),
    "catch_basin": ("#5c9dff", "v"),
    "advertisement": ("#f78fd0", "P"),
}
_SIZE_PX = np.array([1600, 835])
_PANELS_PX = {"map": (20, 90, 1060, 700), "photo": (1100, 430, 480, 360), "render": (1100, 25, 480, 360)}
"""Left, bottom, width and height."""
_MAP_SHAPE = _PANELS_PX["map"][2] / _PANELS_PX["map"][3]
_FAULTS = ("displaced", "other_class", "unregistered", "missing")


def draw(region: Region, files: TownFiles, path: Path) -> None:
    figure = Figure(_SIZE_PX / 100, dpi=100, facecolor=_PAPER)
    panels = {name: figure.add_axes(tuple(box / np.tile(_SIZE_PX, 2))) for name, box in _PANELS_PX.items()}
    for axes in panels.values():
        axes.set_axis_off()
    cameras, objects = region.layer("cameras"), region.layer("objects")
    posed = cameras[cameras["pose_source"] == "sfm"]
    _draw_map(panels["map"], region, files, posed, objects)
    sightings = region.layer("sightings").merge(objects[["id", "class"]], left_on="object_id", right_on="id")
    sightings = sightings[sightings["image_id"].isin(posed["id"][posed["width"] < 1.5 * posed["height"]])]
    if len(sightings):
        sizes = np.sqrt(sightings["bottom_px"] - sightings["top_px"])
        busiest = sizes.groupby(sightings["image_id"]).sum().idxmax()
        camera = posed[posed["id"] == busiest]
        _draw_photo(panels["photo"], files.photos / camera["name"].item(), sightings[sightings["image_id"] == busiest])
        _draw_render(panels["render"], region, camera)
    figure.savefig(path)


def _title(axes: Axes, text: str) -> None:
    axes.set_title(text, color=_INK, loc="left", fontsize=13, y=1)


def _draw_map(axes: Axes, region: Region, files: TownFiles, posed: gpd.GeoDataFrame, objects: gpd.GeoDataFrame) -> None:
    with rasterio.open(files.ortho) as ortho:
        crs, (west, south, east, north) = region.describe()["crs"], ortho.bounds
        axes.imshow(ortho.read().transpose(1, 2, 0), extent=(west, east, south, north), alpha=0.45)

    def dots(shapes: gpd.GeoSeries, label: str, **style: Any) -> None:
        if len(shapes):
            axes.scatter(*shapes.to_crs(crs).get_coordinates().to_numpy().T, label=label, **style)

    region.layer("buildings").to_crs(crs).boundary.plot(ax=axes, color=_INK, linewidth=0.5, alpha=0.4)
    dots(posed.geometry, "photo", s=9, color=_TRACK, linewidths=0)
    truth = pd.read_csv(files.true_objects).query("optional == 0")
    rings = gpd.GeoSeries.from_xy(truth["lon"], truth["lat"], crs=4326)
    dots(rings, "truth", s=170, facecolors="none", edgecolors=_INK, linewidths=0.6, alpha=0.7)
    for name, (color, marker) in _STYLES.items():
        found = objects.geometry[objects["class"] == name]
        dots(found, name.replace("_", " "), s=95 if marker == "*" else 42, color=color, marker=marker, linewidths=0)
    faults = region.layer("asset_matches").to_crs(crs)
    faults = faults[faults["status"].isin(_FAULTS)]
    dots(faults.geometry, "register disagrees", s=280, marker="s", facecolors="none", edgecolors=_FAULT)
    cameras = region.layer("cameras").to_crs(crs).get_coordinates().to_numpy()
    for status, place in zip(faults["status"], faults.geometry, strict=True):
        _tag(axes, status.replace("_", " "), np.array([place.x, place.y]), cameras)
    # As much of the orthophoto as fills the panel, with every street in it.
    middle = np.array([west + east, south + north]) / 2
    half = max((east - west) / 2 - 32, ((north - south) / 2 - 32) * _MAP_SHAPE) * np.array([1, 1 / _MAP_SHAPE])
    low, high = middle - half, middle + half
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.plot(low[0] + np.array([4, 24]), [low[1] + 4] * 2, color=_INK, linewidth=2)
    axes.annotate("20 m", (low[0] + 14, low[1] + 4), (0, 5), textcoords="offset points", color=_INK, ha="center")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=6, frameon=False, labelcolor=_INK, fontsize=11)
    _title(axes, f"{len(objects)} street objects located from {len(posed)} photos of a generated town")


def _tag(axes: Axes, text: str, place: Array, cameras: Array) -> None:
    """On the side away from the street."""
    away = np.mean(sorted(place - cameras, key=np.linalg.norm)[:15], axis=0)
    offset = away / np.linalg.norm(away) * (62, 36)
    frame = {"boxstyle": "round,pad=0.3", "facecolor": _PAPER, "edgecolor": "none"}
    style: dict[str, Any] = {"color": _FAULT, "ha": "center", "va": "center", "bbox": frame}
    line = {"arrowstyle": "-", "color": _FAULT, "shrinkB": 9}
    axes.annotate(text, tuple(place), tuple(offset), textcoords="offset points", arrowprops=line, **style)


def _draw_photo(axes: Axes, photo: Path, sightings: pd.DataFrame) -> None:
    axes.imshow(pixels.decode(photo.read_bytes()))
    for _, row in sightings.iterrows():
        color = _STYLES[row["class"]][0]
        size = row.right_px - row.left_px + 4, row.bottom_px - row.top_px + 4
        axes.add_patch(Rectangle((row.left_px - 2, row.top_px - 2), *size, fill=False, edgecolor=color, linewidth=1.6))
    _title(axes, "One photo, with the objects sighted in it")


def _draw_render(axes: Axes, region: Region, camera: gpd.GeoDataFrame) -> None:
    columns = ["name", "alt", "heading", "pitch", "roll", "width", "height", "camera_model", "camera_params"]
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "cameras.csv")
        camera[columns].assign(lon=camera.geometry.x, lat=camera.geometry.y).to_csv(table, index=False)
        (view,) = region.views(table, layers=["depth"])
    axes.imshow(np.log(np.asarray(view.depth)), cmap="magma_r")
    _title(axes, "Depth rendered from the map at that photo's pose")
