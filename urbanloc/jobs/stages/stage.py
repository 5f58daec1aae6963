"""What a stage is, what it is given, and what it returns."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from urbanloc.errors import ModelError
from urbanloc.geo.tiles import Tile
from urbanloc.jobs.settings import RegionSettings
from urbanloc.storage.database import Row
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.models.weights import UNKNOWN, Weights

FIRST_WEIGHTS = ("ae1e99fcefd534ed", "4dbe0399f0b7d7c8", "ddf3abbf38e86f6a", "d975e965b105311a")
"""How the SHA-256 of version 0.1's four default models begins. Stored fingerprints that name no weights mean these."""


@dataclass(frozen=True)
class Stage:
    """The query `name.plan` lists the stage's units, each with the hashes of its inputs.

    It may read ingested tables, and the results of the stages that come before it by `after`.

    The module `urbanloc.jobs.stages.<name>` does the work, and is imported only to do it. It has either
    `compute(task) -> Output`, or `compute_batch(tasks)`, which gives an `Output` or an exception for each task.
    It may have `is_close(task, output) -> bool`: whether the last result is near enough to keep.
    """

    name: str
    scope: Literal["image", "tile", "region"]
    version: int
    """Raised whenever the same inputs would give another output."""
    after: tuple[str, ...] = ()
    reach_m: float | None = None
    """How far outside its tile a unit's inputs can lie. Its query then starts from `nearby_image`, which holds the
    region's located images around a change. With None, any change to what it reads has the whole region planned."""
    settings: tuple[str, ...] = ()
    """The settings that it reads."""
    weights: Callable[[RegionSettings], Weights | None] = lambda _: None
    """The weights that it loads with those settings."""
    batch: int = 1
    """The most units that a worker takes at once."""
    gpu: bool = False
    """It runs its weights on a GPU. With settings under which it loads none, it is CPU work."""
    has_parts: bool = False
    """Its module has `compute_part(task, part) -> bytes`. Several workers run that for a crowded tile, and `compute`
    then finds their results in `task.parts`."""
    is_light: bool = False
    """It decodes no photo and loads no model, so the driver may do a few units itself."""

    def uses_gpu(self, settings: RegionSettings) -> bool:
        return self.gpu and self.weights(settings) is not None

    def constants(self, settings: RegionSettings) -> dict[str, Any]:
        """The part of the fingerprint that all its units share."""
        constants = {"version": self.version} | settings.model_dump(include=set(self.settings))
        identity = (weights := self.weights(settings)) and weights.identity()
        return constants | {"weights": identity} if identity and not identity.startswith(FIRST_WEIGHTS) else constants

    def check_weights(self, settings: RegionSettings, planned: str | None) -> None:
        """A worker must have the weights that the fingerprint names."""
        if planned != UNKNOWN and (weights := self.weights(settings)):
            identity = weights.at(planned).identity()
            if identity != UNKNOWN and not identity.startswith(planned or FIRST_WEIGHTS):
                raise ModelError(
                    f"A worker has other weights for {weights.name} than the build began with. "
                    "Give every machine the same files and URBANLOC_MODELS, and build again."
                )


@dataclass(frozen=True)
class Part:
    """One of the `total` even shares of a tile's work."""

    number: int = 0
    total: int = 1

    def of(self, count: int) -> slice:
        """Its share of so many things."""
        return slice(self.number * count // self.total, (self.number + 1) * count // self.total)


@dataclass(frozen=True)
class Task:
    """One unit of one stage."""

    stores: Stores
    region: RegionRecord
    settings: RegionSettings
    unit: Row
    """Has `key`, `image_id`, and the last result as `result_id` and `blob`."""
    image: Row = None
    """The row of the table `image`, if the unit is one."""
    parts: Sequence[bytes] = ()
    """What `compute_part` gave for each part in turn, if the tile is crowded."""

    @property
    def tile(self) -> Tile:
        return Tile(self.unit.level, self.unit.x, self.unit.y)

    @property
    def seed(self) -> int:
        return int.from_bytes(hashlib.sha256(self.unit.key.encode()).digest()[:3])

    def within(self, query: str, halo: float, **params: Any) -> list[Row]:
        """Run a query with this region, and with the bounds of the tile and its halo."""
        return self.stores.db.rows(query, region=self.region.id, **self.tile.bounds(halo)._asdict(), **params)

    def neighbours(self, stage: str, rings: int = 1) -> dict[Tile, str]:
        """The blobs of an earlier stage's results in this tile and those around it."""
        rows = self.stores.db.rows(
            "build.neighbours", region=self.region.id, stage=stage, rings=rings, **self.tile._asdict()
        )
        return {Tile(row.level, row.x, row.y): row.blob for row in rows}


@dataclass
class Output:
    blob: bytes | None = None
    rows: dict[str, Sequence[dict[str, Any]]] = field(default_factory=dict)
    """By table. Each row is given the `result_id`."""
    summary: dict[str, Any] = field(default_factory=dict)
    """Shown in the view `tiles`."""
