import numpy as np
import pytest

from urbanloc.vision.detection import crops, tiles
from urbanloc.vision.detection.found import distinct, in_mask


@pytest.mark.parametrize(
    ("size", "count"), [((1024, 768), 3), ((1920, 1080), 3), ((1241, 376), 4), ((1500, 2000), 2), ((400, 300), 0)]
)
def test_tiles_span_the_middle_of_a_photo_of_any_shape(size, count):
    whole, *parts = tiles.layout(*size, 3)
    assert whole.tolist() == [0, 0, *size] and len(parts) == count
    covered = np.zeros(size[::-1], bool)
    for left, top, right, bottom in parts:
        covered[top:bottom, left:right] = True
    assert covered[size[1] // 2].all() == bool(count) and len(tiles.layout(*size, 1)) == 1


@pytest.mark.parametrize(
    "box",
    [(100, 300, 130, 330), (330, 300, 360, 330), (250, 300, 450, 400), (500, 700, 560, 720), (0, 300, 20, 330)],
    ids=["in a tile", "in two", "across a border", "below the tiles", "at the frame"],
)
def test_an_object_is_found_once_and_whole(box):
    mask, windows = np.zeros((768, 1024), bool), tiles.layout(1024, 768, 3)
    mask[box[1] : box[3], box[0] : box[2]] = True
    found = [in_mask(mask[top:bottom, left:right], "sign", 1) for left, top, right, bottom in windows]
    (only,) = distinct(list(tiles.restore(found, windows)))
    assert only.box * (1024, 768, 1024, 768) == pytest.approx(box)
    assert only.outline.min(axis=0) * (1024, 768) == pytest.approx(box[:2], abs=1)


def test_a_crop_shows_a_lamps_head_and_crosses_a_seam():
    left, top, right, bottom = crops.crop_window(np.array([100.0, 100, 140, 500]), is_flat=False, is_headed=True)
    assert left < 100 < 140 < right and top < 100 < bottom < 250
    panorama = np.zeros((100, 400, 3), np.uint8)
    panorama[:, :10] = panorama[:, -10:] = 255
    crop = crops.cut(panorama, np.array([370.0, 20, 430, 80]), 60, wraps=True)
    assert np.flatnonzero(crop[30, :, 0]).tolist() == list(range(20, 40))
