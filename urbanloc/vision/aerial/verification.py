"""Hypothesis verification: whether the best supported of a photo's poses is the true one.

One calibrated score weighs the evidence for the place itself. The ambiguity test then compares its inliers with each
rival's: other poses on the map, and the photo's mirror image, which stands for look-alikes outside it.
"""

import math
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from urbanloc.vision.acceptance import Acceptance, Evidence
from urbanloc.vision.aerial import mirror
from urbanloc.vision.aerial.alignment import Aligner, Alignment
from urbanloc.vision.aerial.coarse_pose import CoarsePose
from urbanloc.vision.aerial.similarity import least_similarity
from urbanloc.vision.locating import Refusal
from urbanloc.vision.models.backbone import Backbone


class VerificationOptions(NamedTuple):
    min_probability: float = 0.7  # Of a pose that is given. No wrong one among those fitted reaches 0.5.
    max_candidates: int = 2  # Coarse poses that are aligned after each search.
    rival_share: float = 0.5  # A coarse pose with under this share of an aligned one's inliers is no rival to it.
    max_rival_ratio: float = 0.58  # Of the best pose's inliers. A rival with more makes it ambiguous.
    clear_inliers: int = 40  # A quick alignment with so many may be accepted as it is,
    clear_rival_ratio: float = 0.3  # if no rival has over this share of them.
    decoy_correlation: float = 0.6  # A mirror image that correlates less, against the photo, is not worth aligning.
    min_similarity: float = 0.02  # Added before the logarithm. It is the similarity's noise.
    partial_inliers: int = 60  # A refused pose with so many is said to match in part. This decides nothing.


OPTIONS = VerificationOptions()

# `python -m benchmarks.aerial_acceptance` fits both. The number of inliers gets no weight there, since a poster or a
# street plan gives as many as a true place in another year.
WITH_KEYPOINTS = Acceptance(9.76, {"log_similarity": 6.72})
WITH_PATCHES = Acceptance(8.14, {"log_similarity": 5.8})

NO_PLACE = "no place on the orthophoto matches it"
IN_PART = "a place on the orthophoto matches a part of it, but the rest looks different or is off the map"


class Verifier:
    """Collects the poses that one photo may have."""

    def __init__(self, backbone: Backbone, aligner: Aligner) -> None:
        self._backbone, self._aligner = backbone, aligner
        self._acceptance = WITH_KEYPOINTS if aligner.matcher else WITH_PATCHES
        self._aligned: list[Alignment] = []
        self.evidence, self.rematched = cache(self._measure), cache(aligner.rematch)
        self._decoy_inliers = cache(self._align_decoy)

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

    def verified(self) -> Alignment:
        """Returns the strongest pose so far, or raises `Refusal`. Any doubt is settled by thorough alignments."""
        if not (best := self.strongest()):
            raise Refusal(NO_PLACE)
        if self._aligner.matcher and best.inliers >= OPTIONS.clear_inliers:
            with suppress(Refusal):
                return self._test(self._aligned, is_thorough=False)
        return self._test(list(map(self.rematched, self._aligned)), is_thorough=True)

    def _test(self, aligned: list[Alignment], is_thorough: bool) -> Alignment:
        best = max(aligned, key=lambda found: found.inliers)
        most = best.inliers * (OPTIONS.max_rival_ratio if is_thorough else OPTIONS.clear_rival_ratio)
        if self._acceptance.probability(self.evidence(best)) < OPTIONS.min_probability:
            raise Refusal(IN_PART if best.inliers >= OPTIONS.partial_inliers else NO_PLACE)
        for other in aligned:
            if other.inliers > most and not other.pose.is_same_as(best.pose):
                apart = np.linalg.norm(other.estimate.center - best.estimate.center)
                raise Refusal(f"two poses, {apart:.0f} m apart, match it about equally well")
        if self._decoy_inliers(best, is_thorough) > most:
            raise Refusal("it matches only a regular pattern, which other places may have too")
        return best

    def _measure(self, found: Alignment) -> Evidence:
        similarity = least_similarity(self._backbone, self._aligner.render, self._aligner.image, found.estimate)
        return {"log_similarity": math.log(similarity + OPTIONS.min_similarity)}

    def _align_decoy(self, best: Alignment, is_thorough: bool) -> int:
        decoy = mirror.mirrored(self._aligner)
        poses = mirror.decoy_poses(decoy, best.pose)
        aligned = (decoy.align(pose, is_thorough) for pose, share in poses if share > OPTIONS.decoy_correlation)
        return max((found.inliers for found in aligned if found), default=0)
