"""Hypothesis verification: the probability that the best supported of a photo's poses is the true one.

One calibrated score weighs the evidence for the place itself. The ambiguity test then shares the odds with each rival:
other poses on the map, and the photo's mirror image, which stands for look-alikes outside it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from urbanloc.vision.acceptance import Acceptance, Evidence
from urbanloc.vision.aerial import mirror
from urbanloc.vision.aerial.alignment import Aligner, Alignment
from urbanloc.vision.aerial.coarse_pose import CoarsePose
from urbanloc.vision.aerial.similarity import least_similarity
from urbanloc.vision.models.backbone import Backbone


class VerificationOptions(NamedTuple):
    min_probability: float = 0.9  # Of a pose that is given.
    max_candidates: int = 2  # Coarse poses that are aligned after each search.
    rival_share: float = 0.5  # A coarse pose with under this share of an aligned one's inliers is no rival to it.
    rival_exponent: float = 4.0  # A rival's odds are its share of the inliers to this power, so 0.58 means refusal.
    decoy_correlation: float = 0.6  # A mirror image that correlates less, against the photo, is not worth aligning.
    min_similarity: float = 0.02  # Added before the logarithm. It is the similarity's noise.
    partial_inliers: int = 60  # A refused pose with so many is said to match in part. This decides nothing.


OPTIONS = VerificationOptions()

# `python -m benchmarks.aerial_acceptance` fits both. The number of inliers gets no weight there, since a poster or a
# street plan gives as many as a true place in another year.
WITH_KEYPOINTS = Acceptance(10.62, {"log_similarity": 6.14})
WITH_PATCHES = Acceptance(9.69, {"log_similarity": 6.32})

NO_PLACE = "no place on the orthophoto matches it"
IN_PART = "a place on the orthophoto matches a part of it, but the rest looks different"


@dataclass(frozen=True)
class Hypothesis:
    alignment: Alignment
    odds_against: Mapping[str, float]  # By the reason that each gives for a refusal.

    @property
    def probability(self) -> float:
        return 1 / (1 + sum(self.odds_against.values()))

    @property
    def reason(self) -> str:
        return max(self.odds_against, key=self.odds_against.__getitem__)


class Verifier:
    """Collects the poses that one photo may have."""

    def __init__(self, backbone: Backbone, aligner: Aligner) -> None:
        self._backbone, self._aligner = backbone, aligner
        self._acceptance = WITH_KEYPOINTS if aligner.matcher else WITH_PATCHES
        self._aligned: list[Alignment] = []
        self.evidence, self._decoy_inliers = cache(self._measure), cache(self._align_decoy)

    def add(self, poses: list[CoarsePose]) -> None:
        """Aligns the first few of the poses that are new. They come with the best supported first."""
        count, least = 0, 0.0
        for pose in poses:
            if count == OPTIONS.max_candidates or len(pose.points) < least:
                break
            if not any(pose.is_same_as(known.pose) for known in self._aligned):
                count += 1
                if found := self._aligner.align(pose):
                    self._aligned.append(found)
                    least = least or OPTIONS.rival_share * len(pose.points)

    def strongest(self) -> Alignment | None:
        return max(self._aligned, key=lambda found: found.inliers, default=None)

    def best(self) -> Hypothesis | None:
        if not (best := self.strongest()):
            return None
        probability = max(self._acceptance.probability(self.evidence(best)), 1e-12)
        odds = {IN_PART if best.inliers >= OPTIONS.partial_inliers else NO_PLACE: (1 - probability) / probability}
        for other in self._aligned:
            if not other.pose.is_same_as(best.pose):
                apart = np.linalg.norm(other.estimate.center - best.estimate.center)
                reason = f"two poses, {apart:.0f} m apart, match it about equally well"
                odds[reason] = max(odds.get(reason, 0), (other.inliers / best.inliers) ** OPTIONS.rival_exponent)
        if probability >= OPTIONS.min_probability:
            reason = "it matches only a regular pattern, which other places may have too"
            odds[reason] = (self._decoy_inliers(best) / best.inliers) ** OPTIONS.rival_exponent
        return Hypothesis(best, odds)

    def _measure(self, found: Alignment) -> Evidence:
        similarity = least_similarity(self._backbone, self._aligner.render, self._aligner.image, found.estimate)
        return {"log_similarity": math.log(similarity + OPTIONS.min_similarity)}

    def _align_decoy(self, best: Alignment) -> int:
        decoy = mirror.mirrored(self._aligner)
        poses = mirror.decoy_poses(decoy, best.pose)
        aligned = (decoy.align(pose) for pose, share in poses if share > OPTIONS.decoy_correlation)
        return max((found.inliers for found in aligned if found), default=0)
