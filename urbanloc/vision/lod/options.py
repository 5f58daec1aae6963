"""The parameters of each step. Pixels are those of `MASK_PX`."""

import math
from dataclasses import dataclass

MASK_PX = 640  # Masks are scaled to this longer side.
Steps = tuple[tuple[int, float], ...]  # Each is a render's downscale factor, and the robust loss's scale in pixels.


@dataclass(frozen=True)
class BoundsOptions:
    """Heights are above the roofs. The wide bounds are searched when the prior seems false."""

    max_accuracy_m: float = 200.0  # A vaguer prior is refused, since the search's cost grows with its area.
    max_radius_m: float = 400.0  # The radius is capped for the same reason.
    sigmas: float = 2.5  # The bounds reach this many of the prior's sigmas.
    min_radius_m: float = 15.0  # A stated accuracy may be optimistic, so this much is always searched.
    min_heading_deg: float = 5.0  # The same holds for the heading.
    wide_radius_m: float = 100.0  # The wide bounds reach at least this far.
    wide_heading_deg: float = 20.0  # They reach at least this far to each side of the heading.
    height_ratio: float = 1.3  # The height is searched within this factor of the prior's.
    wide_height_ratio: float = 2.0  # The wide bounds allow this factor.
    min_height_m: float = 12.0  # A lower altitude is taken to be wrong.
    default_heights_m: tuple[float, float] = 40.0, 400.0  # These are searched when there is no usable altitude.


@dataclass(frozen=True)
class SearchOptions:
    samples: int = 1500  # The mask is sampled at about this many points, which bounds the cost of a correlation.
    min_dip_sine: float = math.sin(math.radians(12))  # Rays nearer the horizon meet the ground too far off.
    station_reach: float = 0.25  # A view stands for shifts and zooms up to this fraction of its height.
    step_cells: float = 1.3  # One step of heading or height moves a typical sample by this many cells.
    max_shifts: int = 48  # One view is shifted by at most this many cells along each axis.
    peaks_per_station: int = 4  # Each view gives this many initial poses.


@dataclass(frozen=True)
class RefinementOptions:
    dilation_sigma_px: float = 1.0  # A segmenter draws all its buildings a little too large or too small.
    correlation_px: float = 16.0  # A mask's errors are correlated over this length of outline.
    min_noise_px: float = 0.5  # An edge is known to half a pixel at best.
    min_points: int = 12  # Fewer inliers do not constrain the unknowns.


@dataclass(frozen=True)
class ScoringOptions:
    tolerance_px: float = 2.0  # Outlines coincide within this sigma, for the errors of the mask.
    tolerance_m: float = 0.5  # This is added for the errors of the model.
    min_cosine: float = 0.7  # Their normals must agree too, within about 45 degrees.


@dataclass(frozen=True)
class RepeatOptions:
    walls_in_view: int = 16  # This many walls are matched, since some may differ in a repeated structure.
    length_ratio: float = 1.2  # Two walls match if their lengths are within this factor.
    coarse_rays: int = 24  # Every transform is scored on this many rays of buildings, and as many of the ground.
    max_transforms: int = 600  # This many of the best are scored again.
    fine_rays: int = 192  # That second score uses this many rays.
    max_places: int = 48  # This many distinct transforms are then refined.
    same_place_m: float = 8.0  # Transforms that differ by less are duplicates.
    steps_m: tuple[float, ...] = 3.0, 2.0, 1.0  # These are the steps of the local search.
    plan_ratio: float = 0.75  # A place is rendered if it scores this fraction of the place in view on the plan.
    downscale: int = 8  # Those renders are this many times smaller than the mask.


@dataclass(frozen=True)
class SelectionOptions:
    max_poses: int = 12  # At most this many initial poses are refined, since each step costs a render.
    initial_ratio: float = 0.7  # An initial pose is refined if it scores this fraction of the best.
    repeat_ratio: float = 0.8  # So is a repeated structure, if it scores this fraction of the place in view.
    duplicate_fraction: float = 0.12  # Poses nearer than this fraction of the height would converge to one.
    duplicate_deg: float = 8.0  # That also needs their rotations to be this near.
    fine_ratio: float = 0.7  # A coarse fit is refined further if its edges score this fraction of the best.
    coarse_steps: Steps = (4, 12.0), (4, 8.0), (4, 5.0), (2, 3.0)  # These widen the basin of convergence.
    fine_steps: Steps = (2, 2.0), (1, 2.0)  # These end at full resolution.
    sure_edges: float = 0.7  # Below this edge score, the wide bounds are searched too.


@dataclass(frozen=True)
class VerificationOptions:
    min_building_fraction: float = 0.01  # A mask with less of buildings has too little outline.
    max_building_fraction: float = 0.97  # So has one with more.
    min_edges: float = 0.33  # At least this fraction of the outlines must coincide.
    min_correlation: float = 0.5  # The mask and the silhouette must correlate by this.
    min_length_px: float = 500.0  # A shorter outline fits too many places.
    usual_edges: float = 0.85  # At this edge score, a fit's covariance is taken as it is.
    min_lead: float = 0.12  # The best pose must lead others by more of the outlines than a missed building or two.
    min_lead_sigmas: float = 4.0  # It must also lead by more than chance.
    max_sigma_m: float = 3.0  # A position may be this uncertain.
    max_sigma_fraction: float = 0.02  # Or it may be uncertain by this fraction of the height above the roofs.


@dataclass(frozen=True)
class SegmenterOptions:
    photo_px: int = 504  # A photo is segmented at this longer side, which is 36 of the backbone's patches.
    filter_px: int = 9  # The guided filter's window, within which a mask's edge moves to the photo's.
    filter_eps: float = 1e-4  # A smaller variance of colour counts as no edge.
    mean_field_rounds: int = 3  # Three fitted roofs better than one, on held-out strips of the orthophoto.
    pairwise_weight: float = 32.0  # This weighs neighbours of similar colour against a pixel's own logit.
    batch_size: int = 8  # Training takes this many samples a step.
    epochs: int = 10  # It passes over the samples this many times.


@dataclass(frozen=True)
class EdgeSearchOptions:
    patches: int = 400  # The rectified photo has the area of this many of the backbone's patches.
    cells_per_spread: float = 26.0  # The grid has this many cells to the RMS radius of the ground in view.
    blur_cells: tuple[float, float] = 0.6, 2.5  # The photo's edges are band-passed between these sigmas.
    heading_step_deg: float = 3.0  # Half a step moves the photo's corners by about a cell.
    height_step: float = 0.04  # So does half of this fraction of the height.
    band_ratio: float = 1.8  # One grid serves heights within this factor.
    min_layer_share: float = 0.02  # A layer with fewer of the walls is not worth its transforms.
    min_cells: float = 100.0  # Added to the length of the walls in view, so that a few cannot win by chance.
    peak_cells: int = 7  # Peaks that are nearer would converge to one pose.


@dataclass(frozen=True)
class EdgeOptions:
    """Lengths without a unit are fractions of the height above the roofs."""

    min_radius_m: float = 75.0  # This much is always searched, since the other peaks show what chance gives.
    unknown_tilts_deg: tuple[float, ...] = 0.0, 10.0, 20.0  # These are tried for a photo that states no pitch.
    max_poses: int = 12  # At most this many initial poses are refined.
    reach: float = 3.0  # Edges that are further away are too small to match.
    piece: float = 0.05  # Edges are cut to this length, which is about 25 pixels.
    samples: int = 8  # Each piece is sampled this many times along its length.
    hidden_m: float = 1.5  # A piece is hidden by a surface that is this much nearer.
    min_pieces: int = 40  # Fewer fit too many places.
    radii_px: tuple[int, ...] = 14, 12, 10, 8, 6, 6, 4, 4  # Each round seeks the edges within so many pixels.
    tolerance_px: int = 2  # An edge this near to the model's counts as its own.
    chance_px: int = 24  # The edges within this distance show what a piece would meet by chance.
    min_score: float = 10.0  # In sigmas. Away from the model, the best of a search's many poses reaches about 8.
    rival_share: float = 0.75  # Another pose with this share of the best one's score is a rival.
    same_view: float = 0.15  # Poses that aim nearer to each other are one.
    max_sigma_fraction: float = 0.15  # A camera that is known less well is of no use as a geotag.


BOUNDS = BoundsOptions()
SEARCH = SearchOptions()
REFINEMENT = RefinementOptions()
SCORING = ScoringOptions()
REPEATS = RepeatOptions()
SELECTION = SelectionOptions()
VERIFICATION = VerificationOptions()
EDGE_SEARCH = EdgeSearchOptions()
EDGES = EdgeOptions()
SEGMENTER = SegmenterOptions()
