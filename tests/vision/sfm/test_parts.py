from dataclasses import replace

import laspy
import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

from tests.ingest.photos.make import street as photos
from urbanloc.demo.caster import render
from urbanloc.demo.drives import straight_street
from urbanloc.demo.town import ORIGIN, Town
from urbanloc.errors import ModelError
from urbanloc.geo.attitude import to_rotations
from urbanloc.jobs.export.colmap import write_colmap
from urbanloc.jobs.export.sfm import write_las
from urbanloc.vision import matching
from urbanloc.vision.camera import Camera
from urbanloc.vision.features import DESCRIPTOR_LENGTH, extract, extractor_named, sift
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import averaging, mapper, outliers, partitioning
from urbanloc.vision.sfm.blend import Submodels, blend
from urbanloc.vision.sfm.pair_selection import retrieval_features, select_pairs
from urbanloc.vision.sfm.priors import Priors
from urbanloc.vision.sfm.two_view import verify_matches
from urbanloc.vision.sfm.view_graph import Keypoints, Pair, View, ViewGraph


@pytest.fixture(scope="module")
def street():
    town = Town(13, 1)
    shots = straight_street(town, frames=20)
    features = [extract(render(town, s.rig.camera, s.rotation, s.center).rgb, sift, 1000) for s in shots]
    noise = np.random.default_rng(0).normal(0, 1, (len(shots), 3))
    views = [View(i, s.rig.camera, "given", "", "", ORIGIN + s.center + noise[i], 1.0) for i, s in enumerate(shots)]
    keypoints = [Keypoints.of(found, view.camera) for found, view in zip(features, views, strict=True)]
    pairs = []
    for i, j in select_pairs(views, lambda i: retrieval_features(features[i]), np.ones(len(views), bool), 30):
        (matches,) = matching.match(features[i].descriptors, [features[j].descriptors])
        if found := verify_matches(keypoints[i], keypoints[j], matches, 2):
            pairs.append(Pair(i, j, *found))
    return shots, ViewGraph(views, keypoints, pairs)


def step_errors(centers, shots):
    """How far the spacing of the cameras is from the true one, in metres, whatever the scale."""
    steps, true = (np.linalg.norm(np.diff(each, axis=0), axis=1) for each in (centers, [s.center for s in shots]))
    return np.abs(steps * true.sum() / steps.sum() - true)


@pytest.mark.parametrize("has_dot_products", [True, False])
def test_matching_agrees_with_brute_force(monkeypatch, has_dot_products):
    monkeypatch.setattr("torch.cpu._is_vnni_supported", lambda: has_dot_products)
    random = np.random.default_rng(0)

    def quantized(vectors):
        return np.rint(DESCRIPTOR_LENGTH * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.int8)

    base = random.normal(size=(300, 128))
    query = quantized(base)
    others = [quantized(random.permutation(base)[:n] + random.normal(0, 0.9, (n, 128))) for n in (211, 70, 0)]
    found = matching.match(query, others)
    assert found[2].shape == (0, 2)
    for other, pairs in zip(others[:2], found, strict=False):
        products = query.astype(int) @ other.astype(int).T
        second, best = DESCRIPTOR_LENGTH**2 - np.sort(products, axis=1)[:, -2:].T
        nearest = products.argmax(axis=1)
        good = (best < matching.RATIO**2 * second) & (best < 0.4 * DESCRIPTOR_LENGTH**2)
        good &= products.argmax(axis=0)[nearest] == np.arange(len(query))
        assert pairs.tolist() == np.column_stack([np.flatnonzero(good), nearest[good]]).tolist() != []


def test_an_empty_file_of_weights_is_refused_with_advice(tmp_path):
    (tmp_path / "aliked.pth").touch()
    with pytest.raises(ModelError, match=r"Cannot load ALIKED: .+ features=sift"):
        extractor_named("aliked", str(tmp_path / "aliked.pth"))


def test_a_false_pair_does_not_bend_the_street(street):
    shots, group = street
    false = replace(group.pairs[0], first=2, second=16)
    (piece,), left_out = mapper.reconstruct(replace(group, pairs=[*group.pairs, false]))
    assert left_out == {}
    assert step_errors(piece.model.centers, shots).max() < 0.03


@pytest.mark.parametrize(("turn_deg", "shift_m", "pieces"), [(70, 0, 2), (0, 8, 1)], ids=["false links", "false fixes"])
def test_pairs_give_way_to_fixes_that_turn_a_drive_but_not_to_those_that_only_shift_it(
    street, turn_deg, shift_m, pieces
):
    shots, group = street
    fixes = np.array([shot.center for shot in shots])
    fixes[13:] = Rotation.from_euler("z", turn_deg, degrees=True).apply(fixes[13:] - fixes[12]) + fixes[12]
    fixes[13:, 1] += shift_m
    views = [replace(v, sequence="ab"[v.image_id >= 13], position=ORIGIN + fixes[v.image_id]) for v in group.views]
    found, left_out = mapper.reconstruct(replace(group, views=views))
    assert (len(found), left_out) == (pieces, {})
    centers = np.vstack([piece.model.centers for piece in found]) - ORIGIN
    assert step_errors(centers, shots).max() < 0.1
    assert shift_m or np.abs(centers - fixes).max() < 0.5


def test_an_outlier_is_kept_only_if_its_sequence_vouches_for_it(street):
    _, group = street
    (piece,), _ = mapper.reconstruct(group)
    views = [
        replace(view, position=view.position + np.array([0, 30 * (view.image_id == 4), 0])) for view in group.views
    ]
    moved = replace(piece.model, centers=piece.model.centers + np.outer(np.arange(20) == 9, [0, 30, 0]))
    assert outliers.unsupported_outliers(replace(group, views=views), moved, 15) == [9]


def test_given_poses_are_the_start_even_if_one_is_wild(street, monkeypatch):
    shots, group = street
    views = [
        replace(view, position=ORIGIN + shot.center, rotation=shot.rotation, is_posed=True)
        for view, shot in zip(group.views, shots, strict=True)
    ]
    views[0].position = views[0].position + np.array([0, 25, 0])
    monkeypatch.delattr(averaging, "average_rotations")
    (piece,), left_out = mapper.reconstruct(replace(group, views=views))
    assert left_out == {}
    assert np.abs(piece.model.centers - ORIGIN - [shot.center for shot in shots]).max() < 0.2


def test_photos_with_one_gps_fix_are_not_given_a_made_up_scale(street):
    _, group = street
    views = [replace(view, position=group.views[0].position) for view in group.views]
    pieces, left_out = mapper.reconstruct(replace(group, views=views))
    assert (pieces, set(left_out.values())) == ([], {mapper.NO_SCALE})


def test_the_parts_of_a_crowded_tile_join_up(street):
    shots, group = street
    pieces = []
    for indices, trust in partitioning.partition(np.array([view.position[:2] for view in group.views]), limit=12):
        assert len(indices) <= 12
        (piece,), _ = mapper.reconstruct(group.subgraph(np.isin(np.arange(20), indices)))
        pieces.append(Submodels(piece.model, piece.priors, np.zeros(len(trust), int), trust, piece.errors_px))
    copies = Submodels.joined(pieces)
    count = len(copies.submodel)
    blended = blend(copies, np.zeros((count, 2)), (0, 0, 1, 1), np.ones(count, bool))
    assert len(pieces) == 2
    assert step_errors(blended.centers, shots).max() < 0.1


def test_scattered_fixes_do_not_shake_the_path_between_corners_that_disagree():
    east = np.arange(-31.5, 64)
    path = np.column_stack([east, np.full(96, 16), np.zeros(96)])
    fixes = path + np.random.default_rng(0).normal(0, 1.5, path.shape) + np.outer((east - 16) ** 2 / 200, [0, 1, 0])
    priors = Priors(fixes, np.full((96, 3), 0.1), np.ones((96, 3)), np.zeros(96), np.zeros((96, 3, 3)))
    camera, tiles = Camera.from_colmap("SIMPLE_PINHOLE", [50, 40, 30], 80, 60), []
    for held in (np.arange(48), np.arange(24, 72), np.arange(48, 96)):
        scene = Reconstruction.without_points(held, np.tile(np.eye(3), (48, 1, 1)), path[held], [camera] * 48)
        tiles.append(Submodels(scene, priors[held], np.zeros(48, int), np.ones(48), np.ones(48)))
    copies, offsets = Submodels.joined(tiles), np.repeat([(-1, 0), (0, 0), (1, 0)], 48, axis=0)
    blended = blend(copies, offsets, (0, 0, 32, 32), np.isin(copies.model.image_ids, np.arange(34, 62)))
    assert np.linalg.norm(np.diff(blended.centers, 2, axis=0), axis=1).max() < 0.02


def test_exported_points_keep_their_millimetres(region, stores, tmp_path):
    region.ingest_photos(photos(tmp_path / "photos", 2))
    points = np.array([691_000, 5_334_000, 520]) + np.outer(np.arange(21), [0, 0.05, 0])
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [50, 40, 30], 80, 60)
    ids = region.layer("cameras").id.to_numpy(int)
    scene = replace(
        Reconstruction.without_points(ids, np.tile(np.eye(3), (2, 1, 1)), points[:2] - [0, 0, 5], [camera] * 2),
        points=points,
        colors=np.zeros((21, 3), np.uint8),
        seen_in=np.tile(np.int32([0, 1]), 21),
        seen_point=np.repeat(np.arange(21, dtype=np.int32), 2),
        keypoints=np.zeros(42, np.int32),
        pixels=np.zeros((42, 2), np.float32),
    )
    origin = np.array([690_944.0, 5_333_760, 0])
    write_las(tmp_path / "points.laz", iter([scene]), region._record, origin, None)
    write_colmap(tmp_path / "model", iter([scene]), stores.db, region._record, origin)
    model = pycolmap.Reconstruction(tmp_path / "model")
    as_viewed = np.float32([model.points3D[number].xyz for number in range(1, 22)])
    assert np.abs(laspy.read(tmp_path / "points.laz").xyz - points).max() < 0.001
    assert np.abs(as_viewed + origin - points).max() < 0.001


def with_focal(graph, factor):
    fx, fy, *rest = graph.views[0].camera.lens
    camera = replace(graph.views[0].camera, lens=(factor * fx, factor * fy, *rest))
    return mapper._with_views(graph, [replace(view, camera=camera, calibration="exif") for view in graph.views])


@pytest.mark.parametrize("factor", [0.5, 4])
def test_a_wrong_focal_length_is_overruled(street, factor):
    shots, graph = street
    (found,), _ = mapper.reconstruct(with_focal(graph, factor))
    assert found.model.lenses[:, 0] == pytest.approx(shots[0].rig.camera.focal, rel=0.03)


@pytest.mark.parametrize(("factor", "reasons"), [(1, set()), (4, {mapper.NO_LENS})])
def test_an_unusual_focal_length_that_the_photos_cannot_test_is_reported(factor, reasons):
    graph, _ = flight(0, -90, -90, True)
    assert set(mapper.reconstruct(with_focal(graph, factor))[1].values()) == reasons


@pytest.mark.parametrize("axis", "xyz")
def test_an_attitude_that_is_a_quarter_turn_off_is_overruled(street, axis):
    shots, graph = street
    turn, true = Rotation.from_euler(axis, 90, degrees=True).as_matrix(), np.array([shot.rotation for shot in shots])
    sensors = {"tilt_accuracy_deg": 3, "heading_accuracy_deg": 5}
    views = [replace(view, rotation=turn @ true[view.image_id], **sensors) for view in graph.views]
    (found,), _ = mapper.reconstruct(replace(graph, views=views))
    assert np.degrees(Rotation.from_matrix(found.model.rotations @ true.transpose(0, 2, 1)).magnitude()).max() < 3


def flight(heading, pitch, tagged_pitch, is_airborne, height_m=80):
    """One straight strip to the north, over flat ground with low roofs."""
    random, camera = np.random.default_rng(0), Camera.from_colmap("SIMPLE_PINHOLE", [600, 400, 300], 800, 600)
    points = random.uniform((-2, -1, 0), (2, 3, 0.08), (4000, 3)) * height_m
    true, tagged = to_rotations(np.array([[heading, pitch, 0], [heading, tagged_pitch or 0, 0]], float))
    views, keypoints, seen = [], [], []
    for index in range(8):
        center = np.array([0, index / 6, 1]) * height_m
        local = (points - center) @ true.T
        pixels = 600 * local[:, :2] / local[:, 2:] + (400, 300) + random.normal(0, 0.3, (len(points), 2))
        seen.append((local[:, 2] > 0) & (np.abs(pixels - (400, 300)) < (400, 300)).all(axis=1))
        keypoints.append(Keypoints(camera, pixels, 1.0, np.zeros((len(points), 3), np.uint8), np.zeros((0, 2, 2))))
        tilt_deg = np.inf if tagged_pitch is None else 3
        views.append(View(index, camera, "given", "", "", center, 1.0, tagged, 20, tilt_deg, is_airborne=is_airborne))
    pairs = []
    for i, j in [(i, i + step) for step in (1, 2) for i in range(8 - step)]:
        matches = np.flatnonzero(seen[i] & seen[j])[:, None].repeat(2, axis=1)
        pairs.append(Pair(i, j, np.eye(3), true[:, 1], matches))
    return ViewGraph(views, keypoints, pairs), true


@pytest.mark.parametrize(
    ("heading", "pitch", "tagged_pitch", "is_airborne"),
    [
        (0, -90, None, False),
        (0, -90, 0, False),
        (90, -90, None, True),
        (90, -90, 0, True),
        (90, -90, -90, False),
        (90, -50, None, True),
    ],
)
def test_a_flight_looks_down_whatever_its_tags_say(heading, pitch, tagged_pitch, is_airborne):
    graph, true = flight(heading, pitch, tagged_pitch, is_airborne)
    (found,), _ = mapper.reconstruct(graph)
    assert np.degrees(Rotation.from_matrix(found.model.rotations @ true.T).magnitude()).max() < 2
