"""Object fusion: detections in posed images become objects in 3D. See docs/objects.md."""

from urbanloc.vision.fusion.inputs import Detections, Points, Views
from urbanloc.vision.fusion.pipeline import FusionResult, fuse_detections

__all__ = ["Detections", "FusionResult", "Points", "Views", "fuse_detections"]
