"""Blurs a folder of photos as a viewer would get them, and says what share of their pixels that changes."""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image

from urbanloc.ingest.pixels import SUFFIXES, decode
from urbanloc.vision.redaction import blur, find_private_areas, largest_side_px


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path, help="A folder for the blurred photos.")
    arguments, shares, seconds = parser.parse_args(), [], []
    arguments.output.mkdir(parents=True, exist_ok=True)
    for path in sorted(each for each in arguments.folder.iterdir() if each.suffix.lower() in SUFFIXES):
        rgb = decode(path.read_bytes(), largest_side_px(*Image.open(path).size))
        started = time.perf_counter()
        areas = find_private_areas(rgb)
        seconds.append(time.perf_counter() - started)
        Image.fromarray(blur(rgb, areas)).save(arguments.output / f"{path.stem}.png")
        noise = np.random.default_rng(0).integers(0, 256, rgb.shape, np.uint8)  # Blurring changes all of its pixels.
        shares.append((blur(noise, areas) != noise).any(axis=2).mean())
    print(f"{len(shares)} photos: {np.mean(shares):.1%} of the pixels blurred, {np.median(seconds):.2f} s a photo")


if __name__ == "__main__":
    main()
