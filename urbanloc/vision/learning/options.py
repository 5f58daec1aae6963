"""The parameters of learning. They are empirical, and `benchmarks.teaching` measures them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeatureOptions:
    depths: tuple[int, int] = (6, 10)  # The earlier layer places an object's edges, and the later says what it is.
    patches: int = 4200  # A photo is resized to about this many, which fixes its cost. A panorama gets twice as many.
    max_zoom: float = 1.4  # Enlarging a small photo further shows no more.
    window: int = 17  # Attention stays within this many patches a side, since its cost grows with their square.
    tokens_at_once: int = 1024  # More would leave a processor's cache.
    min_contrast: float = 8.0  # In grey levels. It keeps the noise of a blank wall from being amplified.
    crop_patches: int = 6  # Small street objects have no more detail than this many patches a side.
    crop_context: float = 1.4  # A crop is this much wider than its box, so that it holds all of a misplaced object.
    crop_depths: tuple[int, int] = (8, 12)


@dataclass(frozen=True)
class SamplingOptions:
    window: int = 12  # An augmented window around a box has this many patches a side.
    windows_per_box: int = 4  # They span the zooms below.
    boxes_per_class: int = 250  # About this many boxes of a class get windows, which bounds the cost.
    windows_per_example: int = 6  # Reviewed objects are few, so each of their boxes is shown at more sizes.
    zooms: tuple[float, float] = (0.55, 1.45)  # An object is labelled at one distance, and met at many.
    box_px: tuple[float, float] = (11.0, 150.0)  # A zoom keeps the box's longer side in this range, if it was in it.
    center_fraction: float = 0.3  # Patches within this fraction of a box's size from its centre are positive.
    center_patches: float = 0.7  # So are those within this many patches, so that every box has some.
    mined: int = 160  # A whole photo gives this many hard negatives, and as many random ones.


@dataclass(frozen=True)
class HeadOptions:
    hidden: int = 256
    dropout: float = 0.15
    steps: int = 500
    positives: int = 128  # In each batch.
    negatives: int = 640
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    min_score: float = 0.4  # Before the shift below.
    logit_shift: float = -2.5  # Training draws positives far more often than a photo has them.
    max_votes: int = 400  # At most this many patches vote for a class's boxes in a photo.
    same_iou: float = 0.3  # Votes that overlap more are for one object.


@dataclass(frozen=True)
class TemplateOptions:
    shrinkage: float = 0.1  # This fraction of the mean variance is added to the background's covariance.
    background_photos: int = 12  # Their patches far outnumber the features.
    min_similarity: float = 0.4  # The cosine between whitened features. Unrelated patches reach about 0.3.
    max_share: float = 0.012  # A threshold is raised until no more than this share of the background passes it.
    min_score: float = 0.1  # A match at the threshold has these odds of being right.
    score_scale: float = 0.1  # The odds grow by a factor of e with this much more similarity.
    same_iou: float = 0.25  # A match that overlaps a detection this much shows the same thing.
    margin: float = 0.6  # A box is placed to within this many patches.
    box_steps: int = 200  # The head that gives boxes has few samples, and soon fits them.
    peaks: int = 5  # A photo gives at most this many boxes of a class.
    min_recall: float = 0.3  # The templates of a class are used if they find this share of its held-out boxes.


@dataclass(frozen=True)
class CropOptions:
    length_scale: float = 0.2  # The kernel falls to 1/e when the cosine between descriptors falls by this much.
    noise: float = 0.05  # The ridge.
    min_class_margin: float = 0.03  # A box changes to a look-alike class that scores this much more.
    most: int = 40  # Only this many of a photo's boxes are judged, the surest first, which bounds its cost.
    false_scores: tuple[float, float] = (0.25, 0.6)  # A box is doubted from the first, and dropped from the second.


@dataclass(frozen=True)
class SignOptions:
    symbol: float = 0.65  # This much of a box, around its centre, holds the sign's symbol.
    side_px: int = 32
    cell_px: int = 4
    blur_px: float = 1.0  # It evens out the sharpness of near and far signs.
    pool: float = 0.65  # In cells. It allows for a box that is a little off.
    shift: float = 0.07  # A detected box is off by about this fraction of its size.
    zoom: float = 0.12  # Its size is off by about this fraction.
    weight: float = 0.6  # The gradients' share of a descriptor.
    length_scale: float = 0.3  # As for other crops.
    min_score: float = 0.4  # A sign is labelled if its best type scores this, and leads the next by the margin.
    min_margin: float = 0.2
    picture_views: tuple[tuple[int, int], ...] = ((22, 60), (34, 190), (56, 110))  # Pixels across, and the grey behind.


@dataclass(frozen=True)
class CheckOptions:
    min_iou: float = 0.5  # As in AP50.
    min_ap: float = 0.5  # A worse head may win only because the labels draw their boxes otherwise than the default.
    min_boxes: int = 5  # Fewer held-out boxes cannot show that one detector is better than another.


@dataclass(frozen=True)
class LimitOptions:
    """Training does not grow with the region."""

    photos: int = 160
    folds: int = 5  # One in this many labelled photos is held out.
    example_boxes: int = 100  # For each class and kind of review.
    signs: int = 1500
    min_sign_px: int = 12  # A smaller sign does not show its type.


LIMITS = LimitOptions()
FEATURES = FeatureOptions()
SAMPLING = SamplingOptions()
HEAD = HeadOptions()
TEMPLATES = TemplateOptions()
CROPS = CropOptions()
SIGNS = SignOptions()
CHECK = CheckOptions()
