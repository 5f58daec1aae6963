"""The two kinds of local features in a street map.

XFeat's match from day to night. Those of SfM, which are SIFT's by default, are more precise and bear a greater change
of viewpoint, as from the road to the pavement.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.features import Extractor, quantized
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.street.light import evened
from urbanloc.vision.street.patches import Layout


@dataclass(frozen=True)
class FeatureOptions:
    is_xfeat: bool
    max_pixels: int
    """A photo is shrunk to this area. XFeat was trained at 640 x 480, and is not invariant to scale."""
    noise_px: float
    """One sigma of a keypoint's position at that size. XFeat's are whole pixels."""
    min_cosine: float
    """Descriptors that are less alike than this are never a match."""
    max_ratio: float
    """Of Lowe's ratio test. XFeat's descriptors lie closer together than SIFT's."""
    max_keypoints: int = 2048
    """A panorama has twice as many."""
    panorama_factor: int = 5
    """A panorama has so many times the pixels, which gives it the focal length of a wide lens."""

    def longest_side(self, camera: Camera) -> int:
        """The size in pixels to which a photo is shrunk."""
        short, long = sorted((camera.width, camera.height))
        factor = self.panorama_factor if camera.projection == SPHERICAL else 1
        return math.isqrt(factor * self.max_pixels * long // short)


XFEAT_FEATURES = FeatureOptions(True, max_pixels=640 * 480, noise_px=1.2, min_cosine=0.55, max_ratio=0.93)
SFM_FEATURES = FeatureOptions(False, max_pixels=500_000, noise_px=0.7, min_cosine=0.6, max_ratio=0.85)


def extract_xfeat(rgb: Array, limit: int) -> tuple[Array, Array]:
    from urbanloc.vision.models.xfeat import xfeat

    (found,) = xfeat()([rgb], limit)
    return found.pixels, found.descriptors


def extract_features(rgb: Array, camera: Camera, extractor: Extractor, options: FeatureOptions) -> Keypoints:
    """Returns keypoints with int8 descriptors, in the pixels of the shrunk photo. Of a panorama, only its band."""
    if (scale := options.longest_side(camera) / max(rgb.shape)) < 1:
        rgb = cv2.resize(rgb, [round(scale * side) or 1 for side in rgb.shape[1::-1]], interpolation=cv2.INTER_AREA)
    layout, limit = Layout.of(camera), options.max_keypoints * (2 if camera.projection == SPHERICAL else 1)
    top = math.floor(layout.top * len(rgb))
    pixels, descriptors = extractor(evened(rgb[top : math.ceil(layout.bottom * len(rgb))]), limit)
    return Keypoints(pixels + np.array([0.0, top]), quantized(descriptors), np.array(rgb.shape[1::-1]))
