"""Localization in the manner of hloc: the global top 20, pairwise matching, and PnP.

It has urbanloc's map, backbone, local features and lifting of dark photos. Its global descriptor is VLAD, with a
vocabulary fitted to the map. Like hloc, it answers whenever PnP does.
"""

import numpy as np
import pycolmap
import torch
from scipy.cluster.vq import kmeans2

from urbanloc.geo.tiles import Tile
from urbanloc.jobs.stages.patches import unpack_patches
from urbanloc.jobs.stages.reconstruction_io import load_reconstruction
from urbanloc.storage.blobs import unpack
from urbanloc.vision.colmap import as_colmap
from urbanloc.vision.features import DESCRIPTOR_LENGTH, quantized, sift
from urbanloc.vision.locating import Pose, Refusal
from urbanloc.vision.matching import RATIO, match
from urbanloc.vision.street.landmarks import observations_by_image
from urbanloc.vision.street.light import evened
from urbanloc.vision.street.vectors import unit

TOP, CENTRES, RANSAC_PX = 20, 32, 12


def float_match(query, others):
    """As hloc's nearest-neighbour matcher does it: a product of floats, and the top two of each row and column."""

    def nearest(similarity):
        values, indices = similarity.topk(2)
        distances = 2 * (1 - values)
        return torch.where(distances[:, 0] <= RATIO**2 * distances[:, 1], indices[:, 0], -1)

    left, matches = torch.from_numpy(query) / DESCRIPTOR_LENGTH, []
    for other in others:
        similarity = left @ (torch.from_numpy(other) / DESCRIPTOR_LENGTH).T
        forth, back = nearest(similarity).numpy(), nearest(similarity.T).numpy()
        found = np.flatnonzero((forth >= 0) & (back[forth] == np.arange(len(forth))))
        matches.append(np.column_stack([found, forth[found]]))
    return matches


class Hloc:
    def __init__(self, stores, region):
        tiles = stores.db.rows("align.published", region=region.id)
        self._scene = scene = load_reconstruction(stores.blobs, [tile.blob for tile in tiles])
        rows = {
            row.id: row
            for tile in tiles
            for row in stores.db.rows("instances.references", region=region.id, **Tile(*tile[:3])._asdict())
        }
        references = [rows[image] for image in scene.image_ids.tolist()]
        self._descriptors = [unpack(stores.blobs.get(row.features))["descriptors"] for row in references]
        self._points = [np.full(len(each), -1) for each in self._descriptors]
        for points, seen in zip(self._points, observations_by_image(scene), strict=True):
            points[scene.keypoints[seen]] = scene.seen_point[seen]
        patches = [unpack_patches(stores.blobs.get(row.patches))[0].astype(np.float16) for row in references]
        sample = np.vstack([each[:: len(patches) // 40 + 1] for each in patches]).astype(np.float32)
        self._mean = sample.mean(axis=0)
        self._centres = unit(kmeans2(unit(sample - self._mean), CENTRES, 10, minit="points", rng=0)[0])
        self._global = np.array([self._vlad(each) for each in patches])

    def _vlad(self, patches):
        patches = unit(patches - self._mean)
        members = np.eye(CENTRES, dtype=np.float32)[(patches @ self._centres.T).argmax(axis=1)]
        return unit(unit(members.T @ patches - members.sum(axis=0)[:, None] * self._centres).ravel())

    def __call__(self, rgb, camera, source, patches, budget, matcher=match):
        pixels, descriptors = sift(evened(rgb), budget)
        if len(pixels) < 4:
            raise Refusal("no features")
        top = np.argsort(-self._global @ self._vlad(patches))[:TOP]
        matches = matcher(quantized(descriptors), [self._descriptors[image] for image in top])
        pairs = [(found[:, 0], self._points[image][found[:, 1]]) for image, found in zip(top, matches, strict=True)]
        keypoints, points = np.unique(np.hstack(pairs), axis=1)
        keypoints, xyz = keypoints[points >= 0], self._scene.points[points[points >= 0]]
        origin, (lens, seen) = self._scene.centers[top[0]], as_colmap(camera, pixels[keypoints])
        estimation = {"ransac": {"max_error": RANSAC_PX, "random_seed": 0}, "estimate_focal_length": source == "guess"}
        refinement = {"refine_focal_length": source != "given"}
        found = pycolmap.estimate_and_refine_absolute_pose(seen, xyz - origin, lens, estimation, refinement)
        if not found:
            raise Refusal("no pose")
        pose = found["cam_from_world"]
        return Pose(pose.rotation.matrix(), origin + pose.inverse().translation, np.full((6, 6), np.nan))
