"""Ray casting on triangles, through a balanced bounding volume hierarchy. Node n has the children 2n and 2n + 1."""

import math
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.render.packets import ONE, TINY, ZERO, Beam, Packet, Real, Vector, clip_slab, farthest, kernel

LEAF_TRIANGLES = 6
BOX_MARGIN_M = 0.002  # Boxes are padded, so that float32 rounding loses no triangle.


class Mesh(NamedTuple):
    """Triangles as (n, 3, 3) corners, each with the id of its building. Ids are above 0."""

    triangles: Array
    ids: Array


class Bvh(NamedTuple):
    boxes: Array
    axes: Array  # The axis along which each inner node is split.
    triangles: Array  # Each leaf has the same number.
    ids: Array


def build_bvh(mesh: Mesh | None, origin: Array) -> Bvh:
    """Build the hierarchy by median splits along the longest axis, in float32 metres from `origin`."""
    if mesh is None or not len(mesh.ids):
        none = np.zeros(0, np.int32)
        return Bvh(np.zeros((0, 6), np.float32), none, np.zeros((0, 3, 3), np.float32), none)
    corners = (mesh.triangles - origin).astype(np.float32)
    lows, highs = (pick(pick(corners[:, 0], corners[:, 1]), corners[:, 2]) for pick in (np.minimum, np.maximum))
    depth = max(0, math.ceil(math.log2(len(corners) / LEAF_TRIANGLES)))
    # Repeating a few triangles fills every leaf, so that each level is split in one step.
    order = np.linspace(0, len(corners) - 1, math.ceil(len(corners) / 2**depth) << depth).round().astype(np.intp)
    centers, axes = np.ascontiguousarray((lows + highs).T), [np.zeros(1, np.intp)]
    for level in range(depth):
        order = order.reshape(2**level, -1)
        spots = np.take(centers, order, axis=1)
        axes.append(np.ptp(spots, axis=2).argmax(axis=0))
        halves = np.argpartition(spots[axes[-1], np.arange(len(order))], order.shape[1] // 2, axis=1)
        order = np.take_along_axis(order, halves, axis=1)
    leaves = order.reshape(2**depth, -1)
    boxes = [np.hstack([lows[leaves.T].min(axis=0) - BOX_MARGIN_M, highs[leaves.T].max(axis=0) + BOX_MARGIN_M])]
    for _ in range(depth):
        left, right = boxes[0][::2], boxes[0][1::2]
        boxes.insert(0, np.hstack([np.minimum(left, right)[:, :3], np.maximum(left, right)[:, 3:]]))
    return Bvh(
        np.concatenate([boxes[0], *boxes]),
        np.concatenate(axes).astype(np.int32),
        corners[leaves.ravel()],
        mesh.ids[leaves.ravel()].astype(np.int32),
    )


@kernel
def intersect_mesh(bvh: Bvh, beam: Beam, packet: Packet) -> None:
    """Traverse the boxes that the beam meets, the nearer child first. That order is fixed, so it needs no stack."""
    leaves = len(bvh.axes)
    if leaves == 0:
        return
    each = len(bvh.ids) // leaves
    (x, y, z), low, high = beam.origin, beam.low, beam.high
    per_low, per_high = (ONE / low[0], ONE / low[1], ONE / low[2]), (ONE / high[0], ONE / high[1], ONE / high[2])
    backward = int(high[0] < ZERO) | int(high[1] < ZERO) << 1 | int(high[2] < ZERO) << 2
    node, reach = 1, farthest(packet)
    while node:
        box = bvh.boxes[np.uint64(node)]
        near, far = clip_slab(box[0] - x, box[3] - x, per_low[0], per_high[0], beam.near, reach)
        near, far = clip_slab(box[1] - y, box[4] - y, per_low[1], per_high[1], near, far)
        near, far = clip_slab(box[2] - z, box[5] - z, per_low[2], per_high[2], near, far)
        if near <= far:
            if node < leaves:
                node = 2 * node + (backward >> bvh.axes[node] & 1)
                continue
            for triangle in range((node - leaves) * each, (node - leaves + 1) * each):
                _intersect_triangle(bvh, triangle, beam, packet)
            reach = farthest(packet)
        while node > 1 and node & 1 != backward >> bvh.axes[node >> 1] & 1:
            node >>= 1
        node ^= 1


@kernel
def _intersect_triangle(bvh: Bvh, triangle: int, beam: Beam, packet: Packet) -> None:
    """A ray hits if it is inside the three planes through the camera and an edge."""
    a, b, c = _vertices(bvh, triangle, beam.origin)
    first, second, third = _edge_plane(a, b), _edge_plane(b, c), _edge_plane(c, a)
    normal = _cross(_minus(b, a), _minus(c, a))
    volume = dot(a, normal)
    side = ONE if volume > ZERO else -ONE
    if min(_most_along(first, side, beam), _most_along(second, side, beam), _most_along(third, side, beam)) < ZERO:
        return
    for lane in range(len(packet.hit)):
        ray = packet.x[lane], packet.y[lane], packet.z[lane]
        inside = min(side * dot(ray, first), side * dot(ray, second), side * dot(ray, third)) >= ZERO
        distance = abs(volume) / max(side * dot(ray, normal), TINY)
        nearer = inside & (distance > beam.near) & (distance < packet.distance[lane])
        packet.distance[lane] = distance if nearer else packet.distance[lane]
        packet.hit[lane] = np.int32(triangle) if nearer else packet.hit[lane]


@kernel
def face_normal(bvh: Bvh, triangle: int) -> Vector:
    a, b, c = _vertices(bvh, triangle, (ZERO, ZERO, ZERO))
    return _cross(_minus(b, a), _minus(c, a))


@kernel
def _vertices(bvh: Bvh, triangle: int, origin: Vector) -> tuple[Vector, Vector, Vector]:
    at = bvh.triangles[np.uint64(triangle)]
    return (
        _minus((at[0, 0], at[0, 1], at[0, 2]), origin),
        _minus((at[1, 0], at[1, 1], at[1, 2]), origin),
        _minus((at[2, 0], at[2, 1], at[2, 2]), origin),
    )


@kernel
def _edge_plane(a: Vector, b: Vector) -> Vector:
    """Return twice a x b, in a form that is precise far away, and that two triangles at an edge round alike."""
    return _cross((a[0] + b[0], a[1] + b[1], a[2] + b[2]), _minus(b, a))


@kernel
def _most_along(plane: Vector, side: Real, beam: Beam) -> Real:
    x, y, z = side * plane[0], side * plane[1], side * plane[2]
    low, high = beam.low, beam.high
    ray = high[0] if x > ZERO else low[0], high[1] if y > ZERO else low[1], high[2] if z > ZERO else low[2]
    return side * dot(ray, plane)


@kernel
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def dot(a: Vector, b: Vector) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
