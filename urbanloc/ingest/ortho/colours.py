"""An orthophoto's bands as RGB bytes, with the pixels that are valid."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from urbanloc.errors import InputError
from urbanloc.vision.arrays import Array

Stretch = tuple[float, float]

_SAMPLE_PIXELS = 128
_CORNER_PIXELS = 8
_MIN_BORDER_PIXELS = 10_000


@dataclass(frozen=True)
class Colours:
    bands: tuple[int, ...]
    """Red, green and blue, counted from 1."""
    alpha: int | None
    nodata: float | None
    finds_borders: bool
    stretch: Stretch | None = None

    def read(self, dataset: DatasetReader, window: Window) -> tuple[Array, Array]:
        values, valid = self._raw(dataset, window)
        if dataset.colorinterp[0] == ColorInterp.palette:
            palette = np.array(list(dataset.colormap(1).values()), np.uint8)[values[..., 0]]
            values, valid = palette[..., :3], valid & (palette[..., 3] > 0)
        elif self.finds_borders:
            for blank in _blanks(values.dtype):
                valid &= ~self._border(dataset, window, values, blank)
        if self.stretch:
            low, high = self.stretch
            scaled = (np.nan_to_num(values.astype(np.float32)) - low) * (255 / (high - low)) + 0.5
            values = scaled.clip(0, 255, out=scaled).astype(np.uint8)
        if dataset.colorinterp[0] != ColorInterp.palette:
            if (bits := int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))) < 8:
                values = (values * (255 / (2**bits - 1))).round().astype(np.uint8)
            if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":
                values = 255 - values
        return values, valid

    def _raw(self, dataset: DatasetReader, window: Window) -> tuple[Array, Array]:
        values = np.empty((window.height, window.width, 3), dataset.dtypes[0])
        dataset.read(self.bands, window=window, out=values.transpose(2, 0, 1))
        valid = np.ones(values.shape[:2], bool)
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).all(axis=2)
        if self.alpha:
            valid &= dataset.read(self.alpha, window=window) > 0
        elif dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            valid &= dataset.read_masks(1, window=window) > 0
        if self.nodata is not None:
            valid &= ~_all_equal(values, self.nodata)
        return values, valid

    def _border(self, dataset: DatasetReader, window: Window, values: Array, blank: float) -> Array:
        """The undeclared filling around the imagery: areas of exactly the black or white of a corner of the file."""
        import cv2

        none = np.zeros(values.shape[:2], bool)
        if not any(_all_equal(side, blank).any() for side in _sides(values)):
            return none
        size = min(_CORNER_PIXELS, *dataset.shape)
        corners = (Window(left, top, size, size) for top, left in product(*((0, n - size) for n in dataset.shape)))
        if not any((dataset.read(self.bands, window=corner) == blank).all() for corner in corners):
            return none
        _, labels, stats, _ = cv2.connectedComponentsWithStats(_all_equal(values, blank).view(np.uint8), connectivity=4)
        (top, bottom), (left, right) = window.toranges()
        at_file_edge = top == 0, bottom == dataset.height, left == 0, right == dataset.width
        is_border = np.zeros(len(stats), bool)
        for side, is_edge in zip(_sides(labels), at_file_edge, strict=True):
            is_border[side] |= is_edge | (stats[side, cv2.CC_STAT_AREA] >= _MIN_BORDER_PIXELS)
        is_border[0] = False
        return np.asarray(is_border.take(np.asarray(labels, np.intp)))

    def sample(self, dataset: DatasetReader) -> Array:
        """Valid values from all over the file."""
        found = np.concatenate([values[valid] for values, valid in (self._raw(dataset, w) for w in _spread(dataset))])
        return np.asarray(found[~np.any([_all_equal(found, blank) for blank in _blanks(found.dtype)], axis=0)].ravel())


def choose_colours(dataset: DatasetReader, order: str | None, nodata: float | None, keep_borders: bool) -> Colours:
    """`order` has a letter for each band. Without it, the file's own tags decide."""
    tags, alpha = list(dataset.colorinterp), None
    if order:
        if len(order) != dataset.count:
            raise InputError(f"it has {dataset.count} bands, and --bands {order} names {len(order)}.")
        bands, alpha = tuple(order.index(letter) + 1 for letter in "rgb"), order.find("a") + 1 or None
    else:
        if not dataset.count or (dataset.count == 1 and dataset.dtypes[0].startswith(("float", "complex"))):
            raise InputError("it holds no picture. If it holds heights, use `ingest dsm`.")
        primaries = ColorInterp.red, ColorInterp.green, ColorInterp.blue
        if set(primaries) <= set(tags):
            bands = tuple(tags.index(primary) + 1 for primary in primaries)
        else:
            bands = (1, 2, 3) if dataset.count >= 3 else (1, 1, 1)
        if ColorInterp.alpha in tags and not _is_infrared(dataset, tags.index(ColorInterp.alpha) + 1):
            alpha = tags.index(ColorInterp.alpha) + 1
    nodata = dataset.nodata if nodata is None else nodata
    is_masked = alpha or nodata is not None or dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
    return Colours(bands, alpha, nodata, finds_borders=not is_masked and not keep_borders)


def choose_stretch(samples: Array) -> Stretch:
    """The values to show as black and white."""
    if not samples.size or (samples.dtype.kind != "f" and samples.max() <= 255):
        return 0.0, 255.0
    low, high = np.percentile(samples, [0.1, 99.9])
    return (float(low), float(high)) if high > low else (0.0, 2 * abs(float(high)))


def _is_infrared(dataset: DatasetReader, band: int) -> bool:
    """Near-infrared is often tagged as alpha. True alpha is opaque nearly wherever it is not clear."""
    if dataset.driver == "PNG" or dataset.count != 4:
        return False
    values = np.concatenate([dataset.read(band, window=window).ravel() for window in _spread(dataset)])
    return bool((~np.isin(values, (0, 255, 65535))).sum() > (values > 0).sum() / 2)


def _spread(dataset: DatasetReader) -> list[Window]:
    count = 2 if dataset.driver == "JP2OpenJPEG" else 5  # Its blocks are large, and slow to decode.
    height, width = (min(_SAMPLE_PIXELS, size) for size in dataset.shape)
    shares = (np.arange(count) + 0.5) / count
    tops, lefts = (sorted({int(at) for at in shares * free}) for free in np.subtract(dataset.shape, (height, width)))
    return [Window(left, top, width, height) for top in tops for left in lefts]


def _blanks(dtype: np.dtype[np.generic]) -> tuple[int, ...]:
    return (0, 2 ** (8 * dtype.itemsize) - 1) if dtype.kind == "u" else (0,)


def _sides(image: Array) -> tuple[Array, ...]:
    return image[0], image[-1], image[:, 0], image[:, -1]


def _all_equal(values: Array, value: float) -> Array:
    return np.asarray((values[..., 0] == value) & (values[..., 1] == value) & (values[..., 2] == value))
