"""Object fusion: detections in posed images become objects in 3D. See docs/methods/objects.md."""

from urbanloc.vision.fusion.inputs import Detections, Points, SecondLooks, Views
from urbanloc.vision.fusion.pipeline import FusionResult, choose_second_looks, fuse_detections

__all__ = ["Detections", "FusionResult", "Points", "SecondLooks", "Views", "choose_second_looks", "fuse_detections"]
