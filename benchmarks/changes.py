"""What changed between two surveys of a simulated city: `python -m benchmarks.changes [FIRST_SEED [CITIES]]`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from benchmarks.city import City, Drive
from benchmarks.harness import print_table, step
from urbanloc.vision.fusion import FusionResult, fuse_detections

KINDS = ("appeared", "moved", "gone")


@dataclass(frozen=True)
class ChangingCity(City):
    """Driven `passes` times in one year, and `later_passes` times in the next."""

    later_passes: int = 2
    hours_apart: float = 48.0
    """Between the later passes."""
    share: float = 0.04
    """Of the objects appear, as many move by 2 to 8 m along their street, and as many go."""

    @cached_property
    def fates(self) -> np.ndarray:
        chances = [self.share] * 3 + [1 - 3 * self.share]
        return np.random.default_rng([self.seed, 2]).choice([*KINDS, "stayed"], len(self.objects), p=chances)

    @cached_property
    def later_objects(self) -> pd.DataFrame:
        random, table = np.random.default_rng([self.seed, 3]), self.objects
        along = table["front"].to_numpy() * np.where(table["class"] == "bench", 1j, 1)
        metres = random.uniform(2, 8, len(table)) * random.choice([-1, 1], len(table)) * (self.fates == "moved")
        at = table["at"].to_numpy() + along * metres
        return table.assign(at=at, x=at.real, y=at.imag, z=self.ground(at) + table["above"])

    def year(self, later: bool) -> Iterator[tuple[list[dict], list[dict]]]:
        objects = self.later_objects if later else self.objects
        standing = objects[self.fates != ("gone" if later else "appeared")]
        for street in range(2 * self.blocks + 2):
            for lap in range(self.later_passes if later else self.passes):
                drive = Drive(self, street, lap + later * self.passes)
                if later:
                    drive.start = datetime(2026, 5, 1, tzinfo=UTC) + timedelta(
                        hours=lap * self.hours_apart + street / 60
                    )
                yield drive.records(standing)

    def drives(self) -> Iterator[tuple[list[dict], list[dict]]]:
        yield from self.year(later=False)
        yield from self.year(later=True)


SURVEYS = {
    "4 drives, then 4": ChangingCity(0, later_passes=4),
    "4, then 2": ChangingCity(0),
    "2, then 2": ChangingCity(0, passes=2),
    "4, then 1": ChangingCity(0, later_passes=1),
    "4, then 4 in one hour": ChangingCity(0, later_passes=4, hours_apart=0.2),
    "4, then 4, with a poor detector": ChangingCity(0, later_passes=4, jitter_deg=1.0, missed=0.45, false=1.5),
    "4, then 4, with nothing changed": ChangingCity(0, later_passes=4, share=0.0),
}


def tally(city: ChangingCity, fused: FusionResult, shows: np.ndarray) -> list[dict[str, object]]:
    """A change is right if most of the object's detections show a true object that changed in that way."""
    objects, owned = fused.objects, fused.assignment >= 0
    votes = pd.Series(shows[owned]).groupby(fused.assignment[owned]).agg(lambda ids: ids.mode()[0])
    true_object = votes.reindex(range(len(objects)), fill_value=-1).to_numpy()
    fate = np.where(true_object >= 0, city.fates[true_object], "never there")
    detected = np.bincount(shows[shows >= 0], minlength=len(city.fates)) >= 3
    rows = []
    for kind in KINDS:
        reported = objects[kind]["happened"] & (objects["confidence"] >= 0.5)
        right = len(set(true_object[reported & (fate == kind)]))
        rows.append(
            {"change": kind, "true": int(((city.fates == kind) & detected).sum()), "right": right}
            | {"false": int(reported.sum()) - right, "objects": int(detected.sum())}
        )
    return rows


def measure(city: ChangingCity) -> list[dict[str, object]]:
    views, detections, shows = city.survey()
    return tally(city, fuse_detections(views, detections), shows)


def main(first_seed: int = 200, cities: int = 4) -> None:
    rows = [
        {"survey": name} | row
        for number, (name, city) in enumerate(SURVEYS.items())
        for seed in range(first_seed, first_seed + cities)
        for row in step(f"changes-{number}-{seed}", lambda: measure(replace(city, seed=seed)))  # noqa: B023
    ]
    table = pd.DataFrame(rows).groupby(["survey", "change"], sort=False).sum()
    table = table.assign(precision=table.right / (table.right + table["false"]), recall=table.right / table.true)
    print_table("Changes in simulated cities", table.reset_index().to_dict("records"))


if __name__ == "__main__":
    main(*(int(word) for word in sys.argv[1:] if word != "--fresh"))
