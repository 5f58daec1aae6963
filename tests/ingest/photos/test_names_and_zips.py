import json
import os
import shutil
import zipfile

import pytest

from tests.ingest.photos.make import cameras, photo, save, street
from urbanloc.errors import InputError
from urbanloc.jobs.localize.queries import list_photos

LATIN_1 = os.fsdecode(b"stra\xdfe")
COMPOSED, DECOMPOSED = "s\u00fcd.jpg", "su\u0308d.jpg"


def write_labels(path, names):
    document = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
        "categories": [{"id": n, "name": f"kind {n}"} for n in range(len(names))],
        "annotations": [{"image_id": n, "category_id": n, "bbox": [5, 5, 9, 9]} for n in range(len(names))],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def labelled(region, stores):
    statement = (
        "select image.name from detection join image on image.id = image_id "
        "join region on region.id = region_id where region.name = %s order by class"
    )
    return [row.name for row in stores.db.connection.execute(statement, [region.name])]


def test_names_that_are_not_utf8_are_read_or_named(region, stores, tmp_path):
    save(tmp_path / "photos" / LATIN_1 / f"{LATIN_1}.jpg"), save(tmp_path / "photos/a.jpg")
    (tmp_path / "photos" / LATIN_1 / "cameras.csv").write_text("name,alt\nnone.jpg,1\n")
    (tmp_path / "photos" / f"{LATIN_1}.png").write_text("no photo")
    (tmp_path / "photos" / f"{LATIN_1}.avi").touch()
    write_labels(tmp_path / "labels/a.json", [f"{LATIN_1}.jpg"])
    write_labels(tmp_path / "labels" / f"{LATIN_1}.json", ["a.jpg"])
    assert "stra%DFe.avi" in region.ingest_photos(tmp_path / "photos").warnings[-1]
    region.ingest_detections(tmp_path / "labels")
    save(tmp_path / "photos/b.jpg")
    for _ in range(2):
        bad_photo, bad_labels = region.refresh().problems
        assert "stra%DFe.png: it is not a JPEG" in bad_photo and "stra%DFe.json: its name is not valid" in bad_labels
    assert cameras(region).index.tolist() == ["a.jpg", "b.jpg", "stra%DFe/stra%DFe.jpg"]
    assert labelled(region, stores) == ["stra%DFe/stra%DFe.jpg"]
    for path in (tmp_path / "photos" / LATIN_1, tmp_path / "photos" / f"{LATIN_1}.png"):
        with pytest.raises(InputError, match=r"(?i)utf-8|unicode"):
            region.ingest_photos(path)


def test_names_that_differ_only_in_form_slash_or_case_are_different_photos(region, stores, tmp_path):
    names = [DECOMPOSED, "a\\1.jpg", "B.jpg", COMPOSED, "a/1.jpg", "b.jpg"]
    for name in names[:3]:
        save(tmp_path / "photos" / name)
    region.ingest_photos(tmp_path / "photos")
    for name in names[3:]:
        save(tmp_path / "photos" / name)
    if len(list((tmp_path / "photos").rglob("*.jpg"))) < len(names):
        pytest.skip("This file system does not tell such names apart.")
    rows = "".join(f"{name},{number}\n" for number, name in enumerate(names))
    (tmp_path / "photos/cameras.csv").write_text(f"name,alt\n{rows}")
    report = region.refresh()
    assert (report.problems, +report.counts) == ([], {"added": 3, "updated": 3})
    assert cameras(region).alt.to_dict() == {name: number for number, name in enumerate(names)}
    assert region.ingest_detections(write_labels(tmp_path / "labels.json", names)).complete
    assert labelled(region, stores) == names


def test_a_copy_does_not_take_the_place_of_a_photo_whose_name_is_spelled_otherwise(region, tmp_path):
    region.ingest_photos(save(tmp_path / "a" / DECOMPOSED).parent)
    assert +region.ingest_photos(shutil.copytree(tmp_path / "a", tmp_path / "b")).counts == {"duplicate": 1}


def test_files_that_are_not_read_are_named(region, tmp_path):
    named = ["clip.avi", "track.kml", "raw/a.dng", "list.xlsx", "README"]
    for name in (*named, "00.xmp", "Thumbs.db", ".DS_Store", "~$list.xlsx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"(?s)holds no photos.*clip\.avi"):
        region.ingest_photos(tmp_path)
    report = region.ingest_photos(street(tmp_path, 2))
    assert report.complete
    assert sorted(report.warnings) == sorted(f"Not read as photos: {tmp_path / name}" for name in named)


def test_other_kinds_of_source_name_them_too(region, tmp_path):
    region.ingest_photos(save(tmp_path / "photos/a.jpg"))
    folder = write_labels(tmp_path / "labels/a.json", ["a.jpg"]).parent
    (folder / "more.xml").touch()
    assert region.ingest_detections(folder).warnings == [f"Not read as detections: {folder}/more.xml"]

    (folder := tmp_path / "registers").mkdir()
    for name in ("lamps.csv", "lamps.qml", "old.dxf"):
        (folder / name).write_text("class,lon,lat\nlamp,11.5,48.1\n")
    assert region.ingest_assets(folder).warnings == [f"Not read as assets: {folder}/old.dxf"]

    (folder := tmp_path / "buildings").mkdir()
    ring = [[11.5, 48.1], [11.5002, 48.1], [11.5002, 48.1002], [11.5, 48.1]]
    plot = {"type": "Feature", "properties": {"height": 9}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    with zipfile.ZipFile(folder / "plots.zip", "w") as archive:
        archive.writestr("plots.geojson", json.dumps({"type": "FeatureCollection", "features": [plot]}))
        archive.writestr("town.skp", "")
    (folder / "town.ifc").touch()
    (folder / "town.xml").write_text("<other/>")
    warnings = " ".join(region.ingest_buildings(folder).warnings)
    assert all(name in warnings for name in ("plots.zip/town.skp", "town.ifc", "town.xml"))


def test_a_zip_is_read_like_its_folder(new_region, stores, tmp_path):
    folder = street(tmp_path / "drive/left", 3).parent
    (folder / "cameras.csv").write_text("name,alt\nleft/01.jpg,7\n")
    (folder / "clip.avi").touch()
    save(folder / "__MACOSX/left/._00.jpg")
    zipped = shutil.make_archive(tmp_path / "inbox/drive", "zip", folder)
    loose, packed, inside = new_region(), new_region(), new_region()
    loose.ingest_photos(folder)
    assert packed.ingest_photos(zipped).warnings == [f"Not read as photos: {zipped}/clip.avi"]
    assert cameras(packed).drop(columns=["id", "region"]).equals(cameras(loose).drop(columns=["id", "region"]))
    assert +packed.ingest_photos(folder).counts == {"duplicate": 3}
    assert [each.folder.read(each.key) for each in list_photos([zipped])][1] == (folder / "left/01.jpg").read_bytes()

    inside.ingest_photos(tmp_path / "inbox")
    save(folder / "right/01.jpg")
    shutil.make_archive(tmp_path / "inbox/drive", "zip", folder)
    assert +inside.refresh().counts == {"added": 1, "unchanged": 3}
    inside.ingest_detections(write_labels(tmp_path / "labels.json", ["drive/left/01.jpg"]))
    assert labelled(inside, stores) == ["drive.zip/left/01.jpg"] and cameras(inside).alt["drive.zip/left/01.jpg"] == 7


def test_bad_zips_are_named_and_the_rest_go_in(region, tmp_path):
    def pack(name, data, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
            archive.writestr("a.jpg", data)
        return (tmp_path / name).read_bytes()

    pack("bomb.zip", bytes(2**25))
    pack("bzip2.zip", photo(), zipfile.ZIP_BZIP2)
    (tmp_path / "cut.zip").write_bytes(pack("cut.zip", photo())[:-30])
    honest = pack("lying.zip", bytes(2**25))
    (tmp_path / "lying.zip").write_bytes(honest.replace((2**25).to_bytes(4, "little"), (999).to_bytes(4, "little")))
    pack("good.zip", photo())
    report = region.ingest_photos(tmp_path)
    causes = [
        "bomb.zip: it would unpack",
        "bzip2.zip/a.jpg: it is packed",
        "cut.zip: the zip",
        "lying.zip/a.jpg: the zip",
    ]
    assert all(cause in problem for cause, problem in zip(causes, sorted(report.problems), strict=True))
    assert cameras(region).index.tolist() == ["good.zip/a.jpg"]
