"""Frames that begin a quarter of a metre apart, and then draw apart, must be reconstructed at one scale."""

import av
import numpy as np
import pandas as pd
import pytest

from tests.jobs.stages.sfm.surveys import posed, poses
from urbanloc.demo.drives import drive
from urbanloc.demo.town import Town


def slow_over_fast(centers, reference, slow_steps):
    ratios = np.linalg.norm(np.diff(centers, axis=0), axis=1) / np.linalg.norm(np.diff(reference, axis=0), axis=1)
    return np.median(ratios[:slow_steps]) / np.median(ratios[slow_steps:])


def test_a_generated_car_creeps_into_a_turn(region, tmp_path, in_process):
    town = Town(11, 1)
    dense = drive(town, [24 + 32j, 32 + 32j, 32 + 64j], "dashcam", step_m=0.3)
    shots = [dense[index] for index in np.cumsum([1] * 12 + [2, 3, 4, 5, 6] + [8] * 12)]
    posed(region, tmp_path, town, shots)
    true = np.array([shot.center for shot in shots])
    assert slow_over_fast(poses(region)[1], true, 11) == pytest.approx(1, abs=0.03)


def test_slow_frames_of_a_real_walk_agree_with_its_ordinary_ones(new_region, data, tmp_path, in_process):
    """There is no true trajectory, so the reference is the video as it is normally mapped."""
    video, (ordinary, uneven) = data / "street/gopro/max-heromode.mp4", (new_region() for _ in range(2))
    ordinary.ingest_photos(video)
    ordinary.build(only="poses")
    names, reference, _ = poses(ordinary)
    usual = [int(name[-10:-4]) for name in names]
    frames = np.union1d(usual, np.linspace(usual[0], usual[4], 17).round().astype(int))
    with av.open(video) as container:
        for number, frame in enumerate(container.decode(video=0)):
            if number in frames:
                frame.to_image().save(tmp_path / f"{number:06}.jpg", quality=92)
    places = ordinary.layer("cameras").sort_values("name").get_coordinates().set_axis(["lon", "lat"], axis=1)
    fixes = {axis: np.interp(frames, usual, places[axis]) for axis in places}
    rows = {"name": [f"{number:06}.jpg" for number in frames], **fixes, "accuracy_m": 3, "sequence": "walk"}
    pd.DataFrame(rows).to_csv(tmp_path / "cameras.csv", index=False)
    uneven.ingest_photos(tmp_path)
    uneven.build(only="poses")
    assert slow_over_fast(poses(uneven)[1][np.isin(frames, usual)], reference, 4) == pytest.approx(1, abs=0.05)
