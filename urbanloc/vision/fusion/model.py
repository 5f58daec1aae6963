"""The measurement model: the likelihood of a ray given an object, and robust triangulation from several rays.

An object's state is its centre in metres and the logarithm of its size. A ray measures its direction, its apparent size
and perhaps its range. Log ratios are log-likelihood ratios against the ray's being clutter.
"""

import math

import numpy as np

from urbanloc.vision.arrays import Array, compiled

RAY = np.dtype(
    [
        ("origin", "f8", 3),
        ("ahead", "f8", 3),
        ("right", "f8", 3),
        ("up", "f8", 3),
        ("right_rad", "f8"),  # One sigma, like the other fields that end in `_rad`, `_m` or `_sigma`.
        ("up_rad", "f8"),
        ("origin_m", "f8"),
        ("origin_z_m", "f8"),
        ("log_size", "f8"),  # The logarithm of the size at a range of one metre.
        ("size_sigma", "f8"),
        ("log_range", "f8"),
        ("range_sigma", "f8"),
        ("foot_slope", "f8"),  # The fall in each metre towards the point where it would touch the ground, or NaN.
        ("prior_log_size", "f8"),  # The median among the hypotheses of its class.
        ("prior_sigma", "f8"),
        ("max_range", "f8"),  # The range past which its class is seldom detected.
        ("log_prior", "f8"),  # At most 0: the log odds against a box that its detector gave a low score.
        ("fov", "f8"),  # The camera's horizontal field of view, over which clutter spreads.
        ("width", "f8"),  # At a range of one metre. NaN where it is unknown or cut off.
        ("height", "f8"),
        ("view", "i8"),
        ("class_id", "i8"),  # The class that it is tracked under.
        ("named_class", "i8"),  # The class that its detector gave it.
        ("score", "f8"),  # Its detector's, or NaN.
        ("label", "i8"),  # 0 if it is vague.
        ("side", "f8"),  # 1 if it shows a front, -1 a back, and 0 if a second look could not tell.
    ]
)

UNKNOWN = 1e3  # The sigma of what was not measured.
MIN_RANGE_M, MAX_RANGE_M = 0.7, 60.0

_SQRT_TAU = math.sqrt(math.tau)
_CLUTTER_ELEVATION = 0.4  # Clutter is uniform over this many radians of elevation.
_CLUTTER_LOG_SPAN = 2.5  # It is uniform over this span of log size, and of log range.
_RANGE_INLIER_RATE = 0.7  # Points inside an outline may belong to the background.
_LABEL_PENALTY = 2.5  # The log odds against a ray whose label contradicts the object's.
_DOF = 8.0  # The degrees of freedom of the errors' t distribution.
_PRIOR_DOF, _MIN_SIZE_LOG_ODDS = 4.0, -2.0  # A class has giants and dwarfs.
_FALLOFF_POWER = 6  # The power of the range by which detections become rarer past their reach.

Vector = tuple[float, float, float]


@compiled
def dot(a: Array, b: Vector) -> float:
    return float(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])


@compiled
def _offset(ray: Array, state: Array) -> tuple[Vector, float]:
    x, y, z = state[0] - ray["origin"][0], state[1] - ray["origin"][1], state[2] - ray["origin"][2]
    distance = math.sqrt(x * x + y * y + z * z) + 1e-9
    return (x / distance, y / distance, z / distance), distance


@compiled
def _variances(ray: Array, distance: float) -> Vector:
    """Return the variances of the angles to the right and up, and of the logarithm of the size."""
    origin_var = (ray["origin_m"] / distance) ** 2
    up = ray["up_rad"] ** 2 + (ray["origin_z_m"] / distance) ** 2 + origin_var * ray["ahead"][2] ** 2
    return float(ray["right_rad"] ** 2 + origin_var), float(up), float(ray["size_sigma"] ** 2 + origin_var)


@compiled
def _range_ratio(ray: Array, distance: float) -> float:
    """Return how much likelier the measured range is on the object than on the background."""
    if ray["range_sigma"] >= UNKNOWN:
        return 0.0
    residual = (math.log(distance) - ray["log_range"]) / ray["range_sigma"]
    density = math.exp(-residual * residual / 2) / (_SQRT_TAU * ray["range_sigma"])
    return float(_RANGE_INLIER_RATE / (1 - _RANGE_INLIER_RATE) * density * _CLUTTER_LOG_SPAN)


@compiled
def _max_log_ratio(ray: Array, variances: Vector) -> float:
    """Return the log ratio of a perfect fit in direction and size."""
    ratio = max(1.0, float(ray["fov"]) / (_SQRT_TAU * math.sqrt(variances[0])))
    ratio *= max(1.0, _CLUTTER_ELEVATION / (_SQRT_TAU * math.sqrt(variances[1])))
    return math.log(ratio * max(1.0, _CLUTTER_LOG_SPAN / (_SQRT_TAU * math.sqrt(variances[2]))))


@compiled
def log_ratio(ray: Array, state: Array, label: int) -> float:
    """Return the log-likelihood ratio of the ray's showing this object (Student's t) to its being clutter."""
    bearing, distance = _offset(ray, state)
    if not (MIN_RANGE_M < distance < MAX_RANGE_M and dot(ray["ahead"], bearing) > 0.3):
        return -UNKNOWN
    variances = _variances(ray, distance)
    chi2 = dot(ray["right"], bearing) ** 2 / variances[0] + dot(ray["up"], bearing) ** 2 / variances[1]
    if chi2 > 40:
        return -UNKNOWN
    chi2 += (ray["log_size"] + math.log(distance) - state[3]) ** 2 / variances[2]
    total = float(ray["log_prior"]) + _max_log_ratio(ray, variances) - (_DOF + 3) / 2 * math.log1p(chi2 / _DOF)
    total -= math.log1p((distance / ray["max_range"]) ** _FALLOFF_POWER)
    if ray["range_sigma"] < UNKNOWN:
        total += math.log((1 - _RANGE_INLIER_RATE) * (1 + _range_ratio(ray, distance)))
    return total - _LABEL_PENALTY if ray["label"] != label and ray["label"] * label else total


@compiled
def _size_log_odds(ray: Array, state: Array) -> float:
    """Return the log odds that the size comes from the ray's class, and not from rays that meet by chance."""
    if ray["prior_sigma"] >= UNKNOWN:
        return 0.0
    residual = (state[3] - ray["prior_log_size"]) / ray["prior_sigma"]
    peak = math.log(max(1.0, _CLUTTER_LOG_SPAN / (_SQRT_TAU * float(ray["prior_sigma"]))))
    return max(_MIN_SIZE_LOG_ODDS, peak - (_PRIOR_DOF + 1) / 2 * math.log1p(residual * residual / _PRIOR_DOF))


@compiled
def _add_residual(system: Array, jacobian: Vector, by_size: float, residual: float, weight: float) -> None:
    row = (jacobian[0], jacobian[1], jacobian[2], by_size, -residual)
    for i in range(4):
        for j in range(5):
            system[i, j] += weight * row[i] * row[j]


@compiled
def _add_angle(system: Array, axis: Array, bearing: Vector, distance: float, weight: float) -> None:
    angle = dot(axis, bearing)
    x, y, z = axis[0] - angle * bearing[0], axis[1] - angle * bearing[1], axis[2] - angle * bearing[2]
    _add_residual(system, (x / distance, y / distance, z / distance), 0.0, angle, weight)


@compiled
def triangulate(rays: Array, members: Array, state: Array, system: Array, steps: np.int64) -> None:
    """Triangulate `state` (4,) in place by robust Gauss-Newton. `system[:, :4]` is left holding its covariance."""
    for _ in range(steps):
        system[:] = 0.0
        nearest = MAX_RANGE_M
        for index in members:
            ray = rays[index]
            bearing, distance = _offset(ray, state)
            variances, nearest = _variances(ray, distance), min(nearest, distance)
            size = ray["log_size"] + math.log(distance) - state[3]
            chi2 = dot(ray["right"], bearing) ** 2 / variances[0] + dot(ray["up"], bearing) ** 2 / variances[1]
            weight = 1 / (1 + chi2 / _DOF)
            outward = (bearing[0] / distance, bearing[1] / distance, bearing[2] / distance)
            _add_angle(system, ray["right"], bearing, distance, weight / variances[0])
            _add_angle(system, ray["up"], bearing, distance, weight / variances[1])
            _add_residual(system, outward, -1.0, size, weight / (variances[2] + size * size / _DOF))
            ratio = _range_ratio(ray, distance)
            if ratio > 0:
                residual = math.log(distance) - ray["log_range"]
                _add_residual(system, outward, 0.0, residual, ratio / (1 + ratio) / ray["range_sigma"] ** 2)
        first = rays[members[0]]
        prior_residual = state[3] - first["prior_log_size"]
        _add_residual(
            system,
            (0.0, 0.0, 0.0),
            1.0,
            prior_residual,
            1 / (first["prior_sigma"] ** 2 + prior_residual * prior_residual / _PRIOR_DOF),
        )
        _invert(system)
        length = math.sqrt(system[0, 4] ** 2 + system[1, 4] ** 2 + system[2, 4] ** 2)
        for i in range(4):
            state[i] += system[i, 4] * min(1.0, 0.5 * nearest / (length + 1e-9))
        if length < 0.005:
            break


@compiled
def _invert(system: Array) -> None:
    """Gauss-Jordan in place: a call to LAPACK would cost more than the rest of a fit."""
    for i in range(4):
        pivot = 1 / (system[i, i] + 1e-4)
        system[i, i] = 1.0
        for j in range(5):
            system[i, j] *= pivot
        for other in range(4):
            if other != i:
                factor, system[other, i] = system[other, i], 0.0
                for j in range(5):
                    system[other, j] -= factor * system[i, j]


@compiled
def occam_penalty(rays: Array, members: Array, state: Array, system: Array) -> float:
    """Return the log ratio that a fit would win from clutter too: all of one ray's, and a choice of depth along it.

    It is less where that choice gives the size that is usual for the class.
    """
    peak, nearest = 0.0, MAX_RANGE_M
    for index in members:
        distance = _offset(rays[index], state)[1]
        peak = max(peak, _max_log_ratio(rays[index], _variances(rays[index], distance)))
        nearest = min(nearest, distance)
    depths = math.log(max(1.0, nearest / math.sqrt(system[0, 0] + system[1, 1])))
    return peak + depths - _size_log_odds(rays[members[0]], state)


@compiled
def triangulate_each(
    rays: Array, members: Array, starts: Array, states: Array, systems: Array, penalties: Array
) -> None:
    """Triangulate each hypothesis in place, from the rays `members[starts[i] : starts[i + 1]]`."""
    for i in range(len(states)):
        own = members[starts[i] : starts[i + 1]]
        triangulate(rays, own, states[i], systems[i], np.int64(8))
        penalties[i] = occam_penalty(rays, own, states[i], systems[i])


@compiled
def log_ratio_each(rays: Array, ray: Array, states: Array, labels: Array, obj: Array, log_ratios: Array) -> None:
    for i in range(len(ray)):
        log_ratios[i] = log_ratio(rays[ray[i]], states[obj[i]], labels[obj[i]])
