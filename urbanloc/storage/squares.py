"""The squares of 64 m in which a region's inventory is out of date. Triggers note them in `stale_square`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from urbanloc.storage.database import Database

SIDE_M = 64  # As in the SQL function `square_of`.
BLOCK_SQUARES = 32  # Work is done in blocks this many squares wide, which bounds its memory.


@dataclass(frozen=True)
class Squares:
    indices: frozenset[tuple[int, int]]

    def dilated(self, rings: int) -> "Squares":
        steps = range(-rings, rings + 1)
        wide = {(x + step, y) for (x, y), step in product(self.indices, steps)}
        return Squares(frozenset((x, y + step) for (x, y), step in product(wide, steps)))

    def holds(self, x: float, y: float) -> bool:
        return (x // SIDE_M, y // SIDE_M) in self.indices

    @property
    def parameters(self) -> dict[str, list[int]]:
        xs, ys = zip(*sorted(self.indices), strict=True)
        return {"xs": list(xs), "ys": list(ys)}


def take_stale(db: Database, region_id: int, task: str) -> list[Squares]:
    """Return a task's stale squares in blocks. Call it in the transaction that does the task: those take turns."""
    db.execute("squares.lock", region=region_id)
    return in_blocks(db.rows("squares.take", region=region_id, task=task))


def in_blocks(indices: Iterable[tuple[int, int]]) -> list[Squares]:
    blocks = defaultdict(set)
    for x, y in indices:
        blocks[x // BLOCK_SQUARES, y // BLOCK_SQUARES].add((x, y))
    return [Squares(frozenset(block)) for block in blocks.values()]
