"""The measurement model: how well a ray fits an object, and the object that best fits some rays.

An object's state is its centre and the logarithm of its size. A ray measures its direction, its apparent size and
perhaps its range. Gains are log-likelihood ratios against the ray's being clutter.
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
        ("right_rad", "f8"),  # One sigma, like the other fields that end in a unit or in `error`.
        ("up_rad", "f8"),
        ("origin_m", "f8"),
        ("origin_z_m", "f8"),
        ("log_size", "f8"),  # Of the size at a range of one metre.
        ("size_error", "f8"),
        ("log_range", "f8"),
        ("range_error", "f8"),
        ("usual_log_size", "f8"),  # Of the things of its class.
        ("usual_error", "f8"),
        ("reach", "f8"),  # The range past which its class is seldom detected.
        ("field", "f8"),  # The camera's horizontal field of view, over which clutter spreads.
        ("width", "f8"),  # At a range of one metre. NaN where it is unknown or cut off.
        ("height", "f8"),
        ("view", "i8"),
        ("kind", "i8"),
        ("label", "i8"),  # 0 if it is vague.
        ("side", "f8"),  # 1 if it shows a front, and -1 a back.
    ]
)

UNKNOWN = 1e3
"""The error of what was not measured."""
MIN_RANGE_M, MAX_RANGE_M = 0.7, 60.0

_ROOT_TAU = math.sqrt(math.tau)
_CLUTTER_ELEVATION, _CLUTTER_LOG_SPAN = 0.4, 2.5
_RANGE_IS_RIGHT = 0.7  # Points inside an outline may belong to the background.
_OTHER_LABEL = 2.5
_TAIL = 8.0  # The degrees of freedom of the errors' t distribution.
_USUAL_TAIL, _MOST_UNUSUAL = 4.0, -2.0  # A class has giants and dwarfs.
_FADING = 6  # The power of the range by which detections become rarer past their reach.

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
    """Of the angles to the right and up, and of the logarithm of the size."""
    sway = (ray["origin_m"] / distance) ** 2
    up = ray["up_rad"] ** 2 + (ray["origin_z_m"] / distance) ** 2 + sway * ray["ahead"][2] ** 2
    return float(ray["right_rad"] ** 2 + sway), float(up), float(ray["size_error"] ** 2 + sway)


@compiled
def _range_ratio(ray: Array, distance: float) -> float:
    """How much likelier the measured range is on the object than on the background."""
    if ray["range_error"] >= UNKNOWN:
        return 0.0
    miss = (math.log(distance) - ray["log_range"]) / ray["range_error"]
    density = math.exp(-miss * miss / 2) / (_ROOT_TAU * ray["range_error"])
    return float(_RANGE_IS_RIGHT / (1 - _RANGE_IS_RIGHT) * density * _CLUTTER_LOG_SPAN)


@compiled
def _peak(ray: Array, variances: Vector) -> float:
    """The gain of a perfect fit in direction and size."""
    ratio = max(1.0, float(ray["field"]) / (_ROOT_TAU * math.sqrt(variances[0])))
    ratio *= max(1.0, _CLUTTER_ELEVATION / (_ROOT_TAU * math.sqrt(variances[1])))
    return math.log(ratio * max(1.0, _CLUTTER_LOG_SPAN / (_ROOT_TAU * math.sqrt(variances[2]))))


@compiled
def gain(ray: Array, state: Array, label: int) -> float:
    toward, distance = _offset(ray, state)
    if not (MIN_RANGE_M < distance < MAX_RANGE_M and dot(ray["ahead"], toward) > 0.3):
        return -UNKNOWN
    variances = _variances(ray, distance)
    misfit = dot(ray["right"], toward) ** 2 / variances[0] + dot(ray["up"], toward) ** 2 / variances[1]
    if misfit > 40:
        return -UNKNOWN
    misfit += (ray["log_size"] + math.log(distance) - state[3]) ** 2 / variances[2]
    total = _peak(ray, variances) - (_TAIL + 3) / 2 * math.log1p(misfit / _TAIL)
    total -= math.log1p((distance / ray["reach"]) ** _FADING)
    if ray["range_error"] < UNKNOWN:
        total += math.log((1 - _RANGE_IS_RIGHT) * (1 + _range_ratio(ray, distance)))
    return total - _OTHER_LABEL if ray["label"] != label and ray["label"] * label else total


@compiled
def _typicality(ray: Array, state: Array) -> float:
    """The log odds that the size is one of the ray's class, and not that of rays that meet by chance."""
    if ray["usual_error"] >= UNKNOWN:
        return 0.0
    miss = (state[3] - ray["usual_log_size"]) / ray["usual_error"]
    peak = math.log(max(1.0, _CLUTTER_LOG_SPAN / (_ROOT_TAU * float(ray["usual_error"]))))
    return max(_MOST_UNUSUAL, peak - (_USUAL_TAIL + 1) / 2 * math.log1p(miss * miss / _USUAL_TAIL))


@compiled
def _add(system: Array, slope: Vector, by_size: float, residual: float, weight: float) -> None:
    row = (slope[0], slope[1], slope[2], by_size, -residual)
    for i in range(4):
        for j in range(5):
            system[i, j] += weight * row[i] * row[j]


@compiled
def _add_angle(system: Array, axis: Array, toward: Vector, distance: float, weight: float) -> None:
    angle = dot(axis, toward)
    x, y, z = axis[0] - angle * toward[0], axis[1] - angle * toward[1], axis[2] - angle * toward[2]
    _add(system, (x / distance, y / distance, z / distance), 0.0, angle, weight)


@compiled
def fit(rays: Array, members: Array, state: Array, system: Array, steps: np.int64) -> None:
    """Robust Gauss-Newton steps on `state`. The first four columns of `system` are left holding its covariance."""
    for _ in range(steps):
        system[:] = 0.0
        nearest = MAX_RANGE_M
        for index in members:
            ray = rays[index]
            toward, distance = _offset(ray, state)
            variances, nearest = _variances(ray, distance), min(nearest, distance)
            size = ray["log_size"] + math.log(distance) - state[3]
            misfit = dot(ray["right"], toward) ** 2 / variances[0] + dot(ray["up"], toward) ** 2 / variances[1]
            weight = 1 / (1 + misfit / _TAIL)
            outward = (toward[0] / distance, toward[1] / distance, toward[2] / distance)
            _add_angle(system, ray["right"], toward, distance, weight / variances[0])
            _add_angle(system, ray["up"], toward, distance, weight / variances[1])
            _add(system, outward, -1.0, size, weight / (variances[2] + size * size / _TAIL))
            ratio = _range_ratio(ray, distance)
            if ratio > 0:
                miss = math.log(distance) - ray["log_range"]
                _add(system, outward, 0.0, miss, ratio / (1 + ratio) / ray["range_error"] ** 2)
        first = rays[members[0]]
        oddity = state[3] - first["usual_log_size"]
        _add(system, (0.0, 0.0, 0.0), 1.0, oddity, 1 / (first["usual_error"] ** 2 + oddity * oddity / _USUAL_TAIL))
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
def freedom(rays: Array, members: Array, state: Array, system: Array) -> float:
    """The gain that fitting would win from clutter too: all of one ray's, and a choice of depth along it.

    It is less where that choice gives the size that is usual for the class.
    """
    peak, nearest = 0.0, MAX_RANGE_M
    for index in members:
        distance = _offset(rays[index], state)[1]
        peak, nearest = max(peak, _peak(rays[index], _variances(rays[index], distance))), min(nearest, distance)
    depths = math.log(max(1.0, nearest / math.sqrt(system[0, 0] + system[1, 1])))
    return peak + depths - _typicality(rays[members[0]], state)


@compiled
def fit_each(rays: Array, members: Array, starts: Array, states: Array, systems: Array, freedoms: Array) -> None:
    for i in range(len(states)):
        own = members[starts[i] : starts[i + 1]]
        fit(rays, own, states[i], systems[i], np.int64(8))
        freedoms[i] = freedom(rays, own, states[i], systems[i])


@compiled
def gain_each(rays: Array, ray: Array, states: Array, labels: Array, thing: Array, gains: Array) -> None:
    for i in range(len(ray)):
        gains[i] = gain(rays[ray[i]], states[thing[i]], labels[thing[i]])
