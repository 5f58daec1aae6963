"""The parameters of each step of fusion. They are empirical: `benchmarks.objects` and `.changes` measure them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DriveOptions:
    max_gap_m: float = 40.0  # A longer jump starts a new drive, because the error of position may have jumped too.
    max_gap_s: float = 120.0  # So does a longer pause.
    outlier_m: float = 4.0  # A pose is an outlier this far from the running median, plus three sigmas.
    keyframe_cell_m: float = 1.0  # Consecutive views in one cell add no parallax, so only the first counts.
    sample_step_m: float = 3.0  # Misses are counted at this spacing, so that a video weighs no more than photos.


@dataclass(frozen=True)
class RayOptions:
    box_sigma_px: float = 1.5  # Even a small box has edges that are uncertain by about a pixel.
    box_sigma_fraction: float = 0.08  # The centre of a larger box is uncertain by this fraction of its size.
    range_sigma: float = 0.05  # This is relative: an SfM point lies on the surface, and not at the centre.
    duplicate_iou: float = 0.7  # Two boxes of one class that overlap more show one object.
    post_aspect: float = 1.6  # The box of a lamp that is this many times taller than wide holds its post too.
    head_aspect: float = 0.6  # The head at the top of such a box is about this much of its width in height.
    head_sigma_fraction: float = 0.05  # The top of such a box is uncertain by this fraction of its height.
    head_size_sigma: float = 0.4  # Its width is loose, since it takes in more or less of the arm.
    sure_score: float = 0.3  # A box with a lower score is clutter more often, in proportion.


@dataclass(frozen=True)
class GroundOptions:
    usual_mount_m: float = 2.0  # This is a camera's height above the road, where nothing measures it.
    min_mount_m: float = 0.5  # Points nearer below a camera are on its vehicle, or on a parked one.
    road_radius_m: float = 3.0  # SfM points this near a camera's path are mostly on the road.
    min_road_points: int = 30  # Fewer could all be on one hedge.
    height_sigma_m: float = 0.15  # A kerb or the camber moves the ground this far from the road under the cameras.
    guessed_sigma_m: float = 0.7  # The ground is this uncertain where no SfM points measure it.
    slope_sigma: float = 0.03  # Away from the cameras' path, the ground may rise or fall at this rate.
    foot_sigma_rad: float = 0.008  # This allows for the pose's tilt and for the edge of a box.


@dataclass(frozen=True)
class TrackingOptions:
    min_evidence: float = 1.0  # A hypothesis needs these log odds that its rays meet by more than chance.
    nearby_views: int = 32  # A hypothesis takes rays from this many views, which bounds its cost.
    max_rounds: int = 8  # Rays whose best proposal lost try again, up to this many times.
    max_sigma_m: float = 2.5  # A hypothesis that its own rays place no better than this is dropped.


@dataclass(frozen=True)
class DriftOptions:
    track_sigma_m: float = 0.15  # No shift removes errors of heading and scale, or of the side that was seen.
    knot_spacing_m: float = 20.0  # GPS drift is smooth, so the correction is linear over this distance.
    walk_fraction: float = 0.25  # The random walk's step from knot to knot is this fraction of the stated drift.
    sfm_walk_fraction: float = 0.05  # It is smaller for poses that bundle adjustment has joined.
    walk_z_m: float = 0.25  # The step in height is absolute, since a stated accuracy is horizontal.
    mount_sigma_m: float = 0.8  # Cameras on different vehicles differ in height by about this.
    vote_radius_m: float = 56.0  # Matches this near along both drives share an offset, and vote for each other.


@dataclass(frozen=True)
class MergeOptions:
    max_chi2: float = 16.0  # Clusters may merge within four sigmas in position and size.
    class_penalty: float = 4.0  # Detectors confuse classes, so another class costs this much and is not ruled out.


@dataclass(frozen=True)
class AssociationOptions:
    learning_rounds: int = 2  # Each round estimates pose sigmas and class priors from the last round's hypotheses.
    auction_rounds: int = 2  # Each round lets new proposals outbid the old ones for their rays.
    sigma_factors: tuple[float, ...] = (1.0, 0.7, 1.4, 0.5, 0.35)  # Stated pose sigmas are tried at these scales.
    factor_log_sigma: float = 0.3  # This prior keeps a few hypotheses from overruling a stated accuracy.
    min_class_count: int = 5  # Fewer hypotheses do not show a class's usual size or range.
    min_size_sigma: float = 0.12  # A class's sizes vary by at least this fraction, however alike a few are.


@dataclass(frozen=True)
class AppearanceOptions:
    """Scores other than a detector's are log odds."""

    sure_score: float = 0.5  # A detector is taken at its word from this score up.
    even_score: float = 0.2  # With no second look, about half of the hypotheses with this score are right.
    score_weight: float = 2.0  # The odds grow with this power of the score.
    looks: int = 2  # A hypothesis gets a second look in this many views. More add little, since they are alike.
    max_look_range_m: float = 25.0  # From further away, street furniture is too few pixels to tell.
    cut_box_merit: float = 0.3  # A box that the frame cuts shows less than its size suggests.
    hopeless_score: float = -6.0  # No second look could make up for less, so none is taken.
    neutral_look: float = -3.5  # A crop shows its surroundings too, so distractors lead by this much on a true one.
    look_weight: float = 0.8  # The verifier is overconfident, and repeats some of the detector's mistakes.
    vote_weight: float = 0.5  # The detector's names for an object count this much beside the second look.
    box_log_odds: tuple[float, float] = (-5.0, 3.0)  # One look at a box changes its weight only within these.
    unsure_range_m: float = 30.0  # Unsure boxes further away are nearly all clutter.
    min_lone_score: float = 0.1  # A box that met no other gets a second look from this score up.
    min_placed_score: float = 0.04  # One that the road places, at a fitting size, needs less.
    max_range_sigma: float = 0.14  # The road places a cover to this fraction of its range, up to about 12 m away.
    max_look: float = 4.0  # A crop may show a real object beside the box, so no look is proof.
    usual_evidence: float = 12.0  # This is the evidence of two or three rays that meet well.
    evidence_range: tuple[float, float] = (8.0, 80.0)  # Sparse photos give little, and mistakes repeat in dense ones.
    evidence_weight: float = 0.7  # The odds grow with this power of the evidence.
    vague_sigma_m: float = 0.7  # Clutter near the vanishing point meets in hypotheses that are placed worse than this.
    approach_weight: float = 4.0  # The odds fall with this power of how much nearer an unsure hypothesis went unseen.
    usual_approach: float = 1.25  # The frame's edge often cuts an object in the last view or two.
    log_size_sigma: float = 0.2  # A size is measured to about this fraction.
    max_shape_penalty: float = 4.0  # A class has giants and dwarfs.


@dataclass(frozen=True)
class DuplicateOptions:
    radius_m: float = 2.0  # Two hypotheses of one object are placed this near each other.
    ghost_radius_m: float = 30.0  # Unsure boxes of one object may also meet far along the line of sight.
    overlap: float = 0.7  # A box lies on an object if they are this much of the way from concentric to touching.
    max_size_ratio: float = 1.6  # One object has about one size under two names. A sign on a pole does not.
    odds_weight: float = 0.2  # The better supported of two duplicates is kept, unless it looks far worse.
    max_log_odds: float = 10.0  # Labels that have no scores count as this sure.
    echo_score_ratio: float = 0.45  # Two signs on one post get scores that are more alike than this.
    lamp_spacing_m: float = 2.5  # An unsure lamp this near a better one is its post or its arm.


@dataclass(frozen=True)
class VisibilityOptions:
    """Scores are log odds."""

    vehicle_height_m: float = 4.0  # A lorry can hide, or carry, whatever is lower.
    prior_score: float = -1.0  # A hypothesis starts out more likely false than true.
    lone_score: float = 4.0  # A cover that the second look confirmed has no other ray to agree with, and needs none.
    max_drive_score: float = 5.0  # A sign on a lorry at a steady speed fits one drive perfectly.
    occlusion_rate: float = 0.07  # This is the chance that something hides an object from a whole drive.
    miss_weight: float = 0.8  # Neighbouring views miss for the same reasons, so each counts for less.
    min_miss_score: float = -10.0  # For the same reason, one drive's misses are capped.
    lane_score: float = -3.5  # Each vehicle that drove through an object's place counts against it.
    half_lane_m: float = 1.3  # A vehicle occupies this much on each side of its camera.
    vehicle_m_per_s: float = 5.0  # Slower cameras may be on foot, and pass close to anything.
    same_side_rad: float = 0.6  # An object looks much the same from within this angle.
    close_m: float = 8.0  # Coming nearer than this makes no object easier to detect.
    sectors: int = 24  # Clear lines of sight are recorded in this many sectors of azimuth.
    sight_cone_rad: float = 0.04  # SfM points within this angle of a line of sight show whether it is clear.
    occluder_margin_m: float = 1.5  # A point occludes only if it is this much nearer than the object.


@dataclass(frozen=True)
class ChangeOptions:
    """Scores are log odds. A drive that had a place in plain sight and detected nothing scores -2.7."""

    max_move_m: float = 12.0  # A longer move is reported as one object gone and another appeared.
    min_move_m: float = 1.0  # A move shorter than this, plus two sigmas, is taken for an error of position.
    neighbour_radius_m: float = 30.0  # A drive's detector is checked on the known objects within this radius.
    same_visit_s: float = 3600.0  # Drives this close in time probably meet the same parked vehicles.
    other_day_s: float = 6 * 3600.0  # Only drives further apart in time can show a change.
    detected_score: float = 3.0  # A lower score can come from a few false positives.
    missed_score: float = -1.5  # A drive that scores less has missed the object.
    absent_score: float = -4.5  # One drive cannot reach this, since a lorry may have stood there.
    sudden_score: float = -2.0  # Far less changes overnight than in a month, so that needs more evidence.
    min_absence_score: float = -6.0  # The object may not have stood there before or after its sightings.
    same_visit_weight: float = 0.45  # What hid it from one drive is probably still there for the way back.
    unreliable_weight: float = 0.25  # A drive that also missed the objects around it is misplaced, or blind.
    occlusion_prior_drives: int = 4  # The usual occlusion rate weighs as much as this many drives.


@dataclass(frozen=True)
class AnchorOptions:
    kernel_sigma_m: float = 25.0  # Drives are averaged locally, so that neighbouring tiles agree.
    prior_weight: float = 10.0  # The stated accuracy counts as this many measurements of the drift.
    min_variance_factor: float = 0.15  # Drives that agree may still share an error.


DRIVES = DriveOptions()
RAYS = RayOptions()
GROUND = GroundOptions()
TRACKING = TrackingOptions()
DRIFT = DriftOptions()
MERGE = MergeOptions()
ASSOCIATION = AssociationOptions()
APPEARANCE = AppearanceOptions()
DUPLICATES = DuplicateOptions()
VISIBILITY = VisibilityOptions()
CHANGES = ChangeOptions()
ANCHOR = AnchorOptions()
