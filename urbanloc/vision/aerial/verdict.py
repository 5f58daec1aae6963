"""Weighs the poses that a photo may have against each other."""

from urbanloc.vision.aerial.coarse import Guess
from urbanloc.vision.aerial.refine import Comparison, Refiner

EXAMINED = 6
RIVAL = 0.6
"""A pose with this share of the best one's support is a rival."""
CLEAR_SHARE = 0.5
"""Where fewer patches agree, the place may as well be a look-alike as the true one in another season."""


class Contest:
    def __init__(self, refiner: Refiner) -> None:
        self._refiner = refiner
        self._entries: list[Comparison] = []

    @property
    def best(self) -> Comparison | None:
        convincing = (entry for entry in self._entries if entry.is_convincing)
        return max(convincing, key=lambda entry: len(entry.points), default=None)

    @property
    def is_clear(self) -> bool:
        return self.best is not None and self.best.share > CLEAR_SHARE

    @property
    def rival(self) -> Comparison | None:
        if (best := self.best) is None:
            return None
        strong = (entry for entry in self._entries if len(entry.points) > RIVAL * len(best.points))
        return next((entry for entry in strong if not entry.guess.agrees_with(best.guess)), None)

    def enter(self, guesses: list[Guess]) -> None:
        """They come with the best supported first. Once one is clear, those with half its support are passed over."""
        least, examined = 0.0, 0
        for guess in guesses:
            if examined == EXAMINED or len(guess.points) < least:
                break
            if any(entry.is_convincing and guess.agrees_with(entry.guess) for entry in self._entries):
                continue
            examined += 1
            if found := self._refiner.examine(guess):
                self._entries.append(found)
            if self.is_clear:
                least = least or len(guess.points) / 2
