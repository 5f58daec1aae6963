"""A camera of every supported model, and points that it sees."""

from urbanloc.vision.camera import MODELS, PANORAMA, Camera

_VALUES = {"f": 600, "fx": 600, "fy": 610, "cx": 405, "cy": 295, "k1": -0.06, "k2": 0.02, "p1": 0.002, "p2": -0.001}
CAMERAS = {
    model: Camera.from_colmap(model, [_VALUES.get(name, 0.003) for name in names.split()], 800, 600)
    for model, (_, names) in MODELS.items()
} | {PANORAMA: Camera.from_colmap(PANORAMA, [], 2048, 1024)}


def visible_points(camera, count, random):
    """Pixels, and their points in the camera's frame."""
    pixels = random.uniform(0.1, 0.9, (count, 2)) * (camera.width, camera.height)
    return pixels, camera.rays(pixels) * random.uniform(5, 30, (count, 1))
