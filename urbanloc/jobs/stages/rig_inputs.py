"""Finds the photos that may have been taken by a rig: those that `rig_config.json` names, or that share their times."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.storage.database import Row
from urbanloc.vision.sfm.view_graph import View

SAME_TIME_S = 0.01  # The cameras of a rig may stamp one trigger a few milliseconds apart.
MIN_SHARED_TIMES = 4  # Fewer occur by chance, as where a camera begins a new folder within one second.


def mark_rigs(rows: Sequence[Row], views: Sequence[View]) -> None:
    """Fills in the views' rig fields, and gives each such camera a sequence of its own."""
    cameras = [_camera(row) for row in rows]
    frames = _shared_times(rows, cameras)
    shared = Counter(cameras[index] for index in frames)
    for index, (row, view, camera) in enumerate(zip(rows, views, cameras, strict=True)):
        if row.rig:
            view.rig_frame, view.is_rig_reference = (
                f"{row.location}/{row.rig['name']}/{row.rig['frame']}",
                row.rig["is_reference"],
            )
            if "rotation" in row.rig:
                rotation = Rotation.from_quat(row.rig["rotation"], scalar_first=True).as_matrix()
                view.cam_from_rig = rotation, -rotation.T @ row.rig["translation"]
        elif shared[camera] >= MIN_SHARED_TIMES:
            view.rig_frame = frames.get(index, "")
        else:
            continue
        view.rig_camera = view.sequence = camera


def _camera(row: Row) -> str:
    """Cameras are mounted anew from day to day. A rig's are told apart by their folders, sequences or devices."""
    day = row.captured_at.timestamp() // 86400 if row.captured_at else ""
    if row.rig:
        return f"{row.location}/{row.rig['camera']} {day}"
    return f"{row.location}/{row.name.rpartition('/')[0]} {row.sequence} {row.device} {day}"


def _shared_times(rows: Sequence[Row], cameras: Sequence[str]) -> dict[int, str]:
    """Returns the frame of each photo that another camera took one with, by its index."""
    timed = sorted((row.captured_at.timestamp(), i) for i, row in enumerate(rows) if row.captured_at and not row.rig)
    seconds, indices = np.array(timed).reshape(-1, 2).T
    frames: dict[int, str] = {}
    for number, group in enumerate(np.split(indices.astype(int), 1 + np.flatnonzero(np.diff(seconds) > SAME_TIME_S))):
        # A clock that counts whole seconds cannot tell which of a camera's photos in that second belongs.
        counts = Counter(cameras[index] for index in group)
        if len(members := [index for index in group.tolist() if counts[cameras[index]] == 1]) > 1:
            frames |= dict.fromkeys(members, str(number))
    return frames
