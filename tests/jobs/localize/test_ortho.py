import json
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine
from PIL import ExifTags, Image

from urbanloc.demo.caster import render
from urbanloc.demo.files import TownFiles
from urbanloc.demo.geodata import write_geodata
from urbanloc.demo.town import Town
from urbanloc.errors import InputError
from urbanloc.jobs.localize import reference_map
from urbanloc.jobs.localize.methods import ortho
from urbanloc.vision.aerial import localization, verification
from urbanloc.vision.aerial.alignment import Aligner
from urbanloc.vision.aerial.coarse_pose import CoarsePose
from urbanloc.vision.aerial.rectification import attitude
from urbanloc.vision.aerial.similarity import least_similarity
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Prior, Refusal
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.pose import Lens, PoseEstimate

TOWN = Town(0, 3)
CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [520, 320, 240], 640, 480)
LENS = {"camera_model": "SIMPLE_PINHOLE", "camera_params": "520 320 240"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_geodata(files := TownFiles(tmp_path_factory.mktemp("town")), TOWN)
    return files


@pytest.fixture(scope="module")
def mapped(new_region, files):
    region = new_region()
    region.ingest_ortho(files.ortho)
    region.ingest_dsm(files.dsm)
    with pytest.raises(InputError, match="urbanloc build"):
        region.localize(files.ortho, method="ortho")
    assert region.build("ortho").complete
    return region


def shoot(heading, pitch, camera=CAMERA, town=TOWN):
    """A photo of the middle of the town, its attitude on the grid, and its longitude, latitude and altitude."""
    rotation = attitude(heading, pitch)
    center = np.array([100, 90, 0]) - 125 * rotation[2]
    return Image.fromarray(render(town, camera, rotation, center).rgb), rotation, TOWN.geographic(center)[0]


def in_frame(region, lon, lat, alt):
    return np.array([*region._record.frame.from_lonlat(lon, lat), alt])


def miss_m(region, row, place):
    return np.linalg.norm(in_frame(region, row.lon, row.lat, row.alt) - in_frame(region, *place))


def open_map(region, stores):
    return reference_map.ReferenceMap(stores, region._record, *ortho.published(stores, region._record, False)[:2])


def test_a_false_prior_does_not_win_and_its_error_is_reported(mapped, workspace, tmp_path):
    photo, rotation, place = shoot(200, -70)
    photo.save(tmp_path / "a.png")
    spoofed = {"lon": place[0], "lat": place[1] + 64 / 111_200, "alt": place[2], "heading": 20, "pitch": -70}
    pd.DataFrame([{"name": "a.png", **spoofed, **LENS}]).to_csv(tmp_path / "cameras.csv", index=False)
    row = mapped.localize(tmp_path, overlays=tmp_path / "seen").iloc[0]
    assert (row.status, row.method) == ("localized", "ortho")
    assert miss_m(mapped, row, place) < min(0.3, 2 * row.sigma_m)
    angles = [row.heading, row.pitch, row.roll]
    assert mapped._record.frame.rotations(row.lon, row.lat, angles)[0] == pytest.approx(rotation, abs=0.003)
    assert row.gps_error_m == pytest.approx(64, abs=0.5)
    overlay = np.asarray(Image.open(tmp_path / "seen/a.png.overlay.jpg"), float)
    assert 1 < np.abs(overlay - np.asarray(photo)).mean() < 15
    assert workspace.sql("select geom from localizations where region = %s", [mapped.name]).geom[0].z == row.alt


def test_a_distorted_lens_known_only_by_exif(mapped, tmp_path):
    photo, _, place = shoot(70, -65, Camera.from_colmap("SIMPLE_RADIAL", [530, 320, 240, -0.08], 640, 480))
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 28
    photo.save(tmp_path / "a.jpg", exif=exif, quality=92)
    row = mapped.localize(tmp_path / "a.jpg", near=place[:2], within=50).iloc[0]
    assert miss_m(mapped, row, place) < min(1, 2 * row.sigma_m)


@pytest.fixture(params=["keypoints", "patches"])
def matcher(request):
    """With the learned matcher, and as where its weights cannot be had."""
    if request.param == "patches":
        return None
    return ortho.learned_matcher() or pytest.skip("XFeat's weights cannot be had")


def verify_at(map, matcher, photo, rotation, center):
    aligner = Aligner(np.asarray(photo), Lens(CAMERA), map.render, map.pixel_m, matcher)
    (verifier := verification.Verifier(backbone(), aligner)).add(
        [CoarsePose(rotation, center, (center + 125 * rotation[2])[None])]
    )
    return verifier.verified()


def test_a_true_compass_spares_the_other_headings(mapped, stores, matcher, monkeypatch):
    photo, _, place = shoot(120, -80)
    views, rectify = [], localization.rectify
    monkeypatch.setattr(localization, "rectify", lambda *arguments: views.append(1) or rectify(*arguments))
    map, prior = open_map(mapped, stores), Prior(heading_deg=124)
    pose = localization.locate(backbone(), matcher, map, np.asarray(photo), Lens(CAMERA), prior)
    assert len(views) == 1
    assert pose.center == pytest.approx(in_frame(mapped, *place), abs=0.3)


def test_another_town_with_the_same_streets_is_not_taken_for_this_one(mapped, stores, matcher):
    photo, rotation, place = shoot(30, -90, town=Town(1, 3))
    with pytest.raises(Refusal):
        verify_at(open_map(mapped, stores), matcher, photo, rotation, in_frame(mapped, *place))


def test_a_poster_of_the_place_does_not_place_a_photo(mapped, stores, matcher):
    photo, rotation, place = shoot(30, -90)
    elsewhere = shoot(75, -90, town=Town(1, 3))[0]
    elsewhere.paste(photo.crop((100, 72, 540, 408)), (100, 72))
    with pytest.raises(Refusal, match="looks different"):
        verify_at(open_map(mapped, stores), matcher, elsewhere, rotation, in_frame(mapped, *place))


@pytest.mark.parametrize(("columns", "passes"), [(0.45, False), (0.7, True)])
def test_a_match_at_the_edge_of_the_map_must_be_larger_than_a_poster(mapped, stores, columns, passes):
    photo, rotation, place = shoot(30, -90)
    map, pose = open_map(mapped, stores), PoseEstimate(Lens(CAMERA), rotation, in_frame(mapped, *place))

    def cut_off(*arguments):
        rgba, depth = map.render(*arguments)
        rgba[:, int(columns * rgba.shape[1]) :] = 0
        return rgba, depth

    assert (least_similarity(backbone(), cut_off, np.asarray(photo), pose) > 0.3) == passes


@pytest.fixture(scope="module")
def level(new_region, files):
    """The town's orthophoto alone."""
    (region := new_region()).ingest_ortho(files.ortho)
    assert region.build("ortho").complete
    return region


def test_without_heights_the_sigma_covers_the_roofs_and_a_gimbal_narrows_it(level, tmp_path):
    photo, _, place = shoot(200, -75)
    for name in ("bare.png", "gimbal.png"):
        photo.save(tmp_path / name)
    rows = [{"name": "bare.png", **LENS}, {"name": "gimbal.png", "heading": 200, "pitch": -75, "roll": 0, **LENS}]
    pd.DataFrame([row | {"lon": place[0], "lat": place[1], "alt": place[2]} for row in rows]).to_csv(
        tmp_path / "cameras.csv", index=False
    )
    bare, gimbal = level.localize(tmp_path, ignore_gps=True, overlays=tmp_path / "seen").itertuples()
    for row in (bare, gimbal):
        assert miss_m(level, row, (*place[:2], 125 * np.sin(np.radians(75)))) < 2 * row.sigma_m < 25
        assert np.isnan(row.gps_error_z_m)
    assert gimbal.sigma_m < bare.sigma_m


def sports_ground(seed):
    """Three courts, at 0.2 m to a pixel, on grass that is each ground's own."""
    grass = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 40, (640, 640)), (0, 0), 2)
    picture = (grass[..., None] + (70, 130, 60)).astype(np.uint8)
    for x, y in ((170, 230), (470, 230), (320, 410)):
        cv2.rectangle(picture, (x - 60, y - 45), (x + 60, y + 45), (170, 70, 50), cv2.FILLED)
        cv2.circle(picture, (x, y - 15), 20, (240, 240, 240), 2)
    return picture


def test_a_sports_ground_outside_the_map_is_not_taken_for_the_one_in_it(region, tmp_path, in_process):
    grid = {"crs": "EPSG:32632", "transform": Affine(0.2, 0, 499_968, 0, -0.2, 5_333_120), "width": 640, "height": 640}
    for name, bands in (("ortho", sports_ground(0).transpose(2, 0, 1)), ("dsm", np.full((1, 640, 640), 50, "f4"))):
        with rasterio.open(tmp_path / f"{name}.tif", "w", count=len(bands), dtype=bands.dtype, **grid) as file:
            file.write(bands)
    region.ingest_ortho(tmp_path / "ortho.tif")
    region.ingest_dsm(tmp_path / "dsm.tif")
    region.build("ortho")
    (photos := tmp_path / "photos").mkdir()
    for seed in (0, 1):
        Image.fromarray(sports_ground(seed)[140:500, 80:560]).resize((640, 480)).save(photos / f"{seed}.png")
    pd.DataFrame([{"name": f"{seed}.png", **LENS} for seed in (0, 1)]).to_csv(photos / "cameras.csv", index=False)
    rows = region.localize(photos, method="ortho")
    assert list(rows.status) == ["localized", "refused"]
    assert any(cause in rows.reason[1] for cause in ("regular pattern", "looks different"))


def test_the_planar_twin_leans_the_other_way_over_the_same_view():
    points = np.random.default_rng(0).uniform(-20, 20, (50, 3)) * (1, 1, 0)
    true = CoarsePose(attitude(40, -70), points.mean(axis=0) - 500 * attitude(40, -70)[2], points)
    other = true.planar_twin()
    assert other.is_same_as(true)
    assert other.center[:2] - points.mean(axis=0)[:2] == pytest.approx(points.mean(axis=0)[:2] - true.center[:2])


def test_the_index_finds_what_comparing_every_reference_does(mapped, stores, monkeypatch):
    exact = open_map(mapped, stores)
    monkeypatch.setattr(reference_map, "MAX_WITHOUT_INDEX", 0)
    codes = (exact._all.signs[::40] > 0) ^ (np.random.default_rng(0).random(1536) < 0.2)
    wanted, found = (map.nearest_references(codes, None) for map in (exact, open_map(mapped, stores)))
    assert len(found.windows) == len(wanted.windows)
    assert found.distances.mean() == pytest.approx(wanted.distances.mean(), rel=0.01)
    elsewhere = open_map(mapped, stores)
    elsewhere._region = replace(mapped._record, id=-1)
    assert not len(elsewhere.nearest_references(codes, None).windows)


def test_a_batch_on_ray_gives_each_file_a_row_in_order(mapped, tmp_path):
    photo, _, place = shoot(300, -90)
    photo.save(tmp_path / "0.png")
    pd.DataFrame([{"name": "0.png", **LENS}]).to_csv(tmp_path / "cameras.csv", index=False)
    for number in range(1, 8):
        Image.new("RGB", (300, 300), "grey").save(tmp_path / f"{number}.png")
    photo.resize((64, 48)).save(tmp_path / "8.png")
    (tmp_path / "9.jpg").write_bytes(b"not a photo")
    rows = mapped.localize(tmp_path, method="ortho", ignore_gps=True)
    assert list(rows.status) == ["localized"] + ["refused"] * 9
    assert miss_m(mapped, rows.iloc[0], place) < 0.3
    assert [reason[:11] for reason in rows.reason[7:]] == ["it is blank", "it is under", "it is not a"]
    assert rows[1:].geom.isna().all()
    assert not any(stage.stale for stage in mapped.plan("ortho").stages)


def test_the_command_reports_an_unreadable_file_as_partial_success(mapped, cli, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"")
    done = cli("localize", mapped.name, tmp_path, "--json", "--output", tmp_path / "geo.txt", code=3)
    assert [(row["name"], row["status"], row["lon"]) for row in json.loads(done.stdout)] == [("a.jpg", "refused", None)]
    assert list(pd.read_csv(tmp_path / "geo.refused.csv").name) == ["a.jpg"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "best"}, "no method"),
        ({"masks": True, "method": "ortho"}, "cannot localize masks"),
        ({"near": (-120, 10)}, "Longitude comes first"),
        ({"crs": "EPSG:4326"}, "--output"),
        ({}, "no photos"),
    ],
)
def test_bad_arguments_say_what_is_wrong(mapped, tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        mapped.localize(tmp_path, **arguments)


def test_a_real_photo_on_the_orthophoto_of_another_season(region, data):
    folder = data / "aerial/ortholoc"
    region.ingest_ortho(folder / "ortho_other_season.tif")
    region.ingest_dsm(folder / "dsm_flat.tif")
    region.build("ortho")
    found, true = region.localize(folder / "queries").iloc[0], pd.read_csv(folder / "truth.csv").iloc[0]
    assert miss_m(region, found, (true.lon, true.lat, true.alt)) < 0.6
    assert region.localize(data / "aerial/ngi/queries/0182.jpg").reason[0] == "no place on the orthophoto matches it"
