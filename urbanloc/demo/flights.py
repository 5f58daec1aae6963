"""Drone photos of the town, with rough priors in a `cameras.csv` and the truth in a file apart."""

import math
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from urbanloc.demo.caster import render
from urbanloc.demo.files import write_csv
from urbanloc.demo.paint import BLOCK_M
from urbanloc.demo.town import Town
from urbanloc.vision.camera import Camera

FOCAL_PX, WIDTH, HEIGHT = 700, 800, 600
HEIGHTS_M = 80, 140
PITCHES = -90, -45
ACCURACY_M, ACCURACY_DEG, GIMBAL_DEG = 10, 3, 0.4


def write_flight(folder: Path, town: Town, count: int) -> tuple[Path, Path]:
    """Returns the folder of photos, and the file of their true poses. Every third photo looks straight down."""
    photos, truth = folder / "flight", folder / "truth" / "flight.csv"
    photos.mkdir(parents=True, exist_ok=True)
    lens = [FOCAL_PX, WIDTH / 2, HEIGHT / 2]
    camera, random = Camera.from_colmap("SIMPLE_PINHOLE", lens, WIDTH, HEIGHT), np.random.default_rng(town.seed)
    poses, priors = [], []
    for number in range(count):
        heading, height = random.uniform(0, 360), random.uniform(*HEIGHTS_M)
        attitude = np.array([heading, random.uniform(*PITCHES) if number % 3 else -90, 0])
        back = height / math.tan(math.radians(attitude[1])) * np.exp(1j * math.radians(90 - heading))
        center = np.append(random.uniform(0, town.size) * BLOCK_M + (back.real, back.imag), height)
        position = town.geographic(center)[0]
        view = render(town, camera, town.frame.rotations(position[0], position[1], attitude)[0], center)
        pixels = cv2.GaussianBlur(view.rgb, (3, 3), 0.55) * random.uniform(0.85, 1.15, 3)
        pixels += random.normal(0, 2, (HEIGHT, WIDTH, 1))
        name = f"{number:03}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(photos / name, quality=90)
        fix = town.geographic(center + random.normal(0, ACCURACY_M / math.sqrt(3), 3))[0]
        sensed = attitude + random.normal(0, [ACCURACY_DEG, GIMBAL_DEG, GIMBAL_DEG])
        if sensed[1] < -90:
            sensed = np.array([sensed[0] + 180, -180 - sensed[1], sensed[2] % 360 - 180])
        poses.append([name, *position, *attitude])
        stated = ACCURACY_M, ACCURACY_DEG, "SIMPLE_PINHOLE", " ".join(map(str, lens))
        priors.append([name, *fix, sensed[0] % 360, *sensed[1:], *stated])
    columns = "name lon lat alt heading pitch roll"
    write_csv(photos / "cameras.csv", f"{columns} accuracy_m accuracy_deg camera_model camera_params", priors)
    write_csv(truth, columns, poses)
    return photos, truth
