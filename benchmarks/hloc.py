"""Localization in the manner of hloc: retrieval, XFeat and LighterGlue on pairs of photos, PnP and an inlier threshold.

It has urbanloc's poses, backbone, models and triangulation. Two things are better than in hloc: retrieval compares
patches, which finds more night photos than VLAD on this backbone, and matching stops at the first sure pose.
"""

import numpy as np
import pycolmap

from urbanloc.geo.tiles import Tile
from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages.patches import unpack_patches
from urbanloc.jobs.stages.reconstruction_io import load_reconstruction
from urbanloc.vision.colmap import as_colmap
from urbanloc.vision.locating import Pose, Refusal
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.models.xfeat import lighterglue
from urbanloc.vision.street.features import XFEAT_FEATURES, extract_features, extract_xfeat
from urbanloc.vision.street.landmarks import observations_by_image
from urbanloc.vision.street.patches import REGIONS, Layout, describe
from urbanloc.vision.street.triangulation import triangulate
from urbanloc.vision.street.vectors import unit

TOP, KEYPOINTS, RANSAC_PX = 5, 1024, 12
MIN_INLIERS, SURE_INLIERS = 30, 60


def features(rgb, camera):
    return extract_features(rgb, camera, extract_xfeat, XFEAT_FEATURES)[:KEYPOINTS]


class Hloc:
    def __init__(self, stores, region):
        tiles = stores.db.rows("align.published", region=region.id)
        scene = load_reconstruction(stores.blobs, [tile.blob for tile in tiles])
        rows = {
            row.id: row
            for tile in tiles
            for row in stores.db.rows("instances.references", region=region.id, **Tile(*tile[:3])._asdict())
        }
        self._features, regions = [], []
        for image, id in enumerate(scene.image_ids.tolist()):
            camera, row = scene.camera(image), rows[id]
            rgb = decode(stores.blobs.get(row.photo), XFEAT_FEATURES.longest_side(camera))
            self._features.append(features(rgb, camera))
            regions.append(Layout.of(camera).regions(unpack_patches(stores.blobs.get(row.patches))[0])[0])
        self._mean = np.mean(regions, axis=(0, 1))
        self._regions = unit(np.vstack(regions) - self._mean)
        self._scene = scene = triangulate(scene, self._features)
        self._points = [np.full(len(each), -1) for each in self._features]
        for points, seen in zip(self._points, observations_by_image(scene), strict=True):
            points[scene.keypoints[seen]] = scene.seen_point[seen]

    def __call__(self, query):
        rgb, camera = query.image(XFEAT_FEATURES.longest_side(query.camera))
        found, layout = features(rgb, camera), Layout.of(camera)
        regions = unit(np.vstack(layout.regions(describe(backbone(), layout, layout.cut(rgb)))) - self._mean)
        similarity = (regions @ self._regions.T).reshape(len(regions), -1, REGIONS).max(axis=2).mean(axis=0)
        pairs, best = np.zeros((2, 0), int), {"num_inliers": 0}
        origin, is_guess = self._scene.centers[0], query.camera_source == "guess"
        for image in np.argsort(-similarity)[:TOP]:
            keypoints, matched = lighterglue()([(found, self._features[image])])[0].indices.T
            pairs = np.unique(np.hstack([pairs, [keypoints, self._points[image][matched]]]), axis=1)
            keypoints, points = pairs[:, pairs[1] >= 0]
            (lens, seen), xyz = as_colmap(camera, found.pixels[keypoints]), self._scene.points[points] - origin
            estimation = {"ransac": {"max_error": RANSAC_PX, "random_seed": 0}, "estimate_focal_length": is_guess}
            refinement = {"refine_focal_length": query.camera_source != "given"}
            best = pycolmap.estimate_and_refine_absolute_pose(seen, xyz, lens, estimation, refinement) or best
            if best["num_inliers"] >= SURE_INLIERS:
                break
        if best["num_inliers"] < MIN_INLIERS:
            raise Refusal("too few inliers")
        pose = best["cam_from_world"]
        return Pose(pose.rotation.matrix(), origin + pose.inverse().translation, np.full((6, 6), np.nan))
