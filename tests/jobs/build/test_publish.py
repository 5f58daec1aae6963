"""Ids from build to build, with made-up candidates."""

import pytest
from psycopg import sql

from benchmarks.city import CRS, City, store
from urbanloc.ingest.inventory import follow_objects
from urbanloc.jobs.build.publish import publish_objects
from urbanloc.storage.database import point

X, Y = 256 * 2000, 256 * 21000


class Map:
    """A candidate is (metres east of a tile's edge, its detections), and perhaps a dict of other columns."""

    def __init__(self, region, db):
        self.db, self.record = db, region._record
        images, found = next(City(1, blocks=1).drives())
        store(region, [(images, found)])
        rows = self.run(
            "select detection.id from detection join image on image.id = image_id where region_id = %(region)s"
        )
        self.detections = sorted(row.id for row in rows)

    def run(self, text, **params):
        return self.db.execute(sql.SQL(text).format(), region=self.record.id, **params)

    def publish(self, tiles, level=8):
        """The tiles given, by column, get new results, and any on another level are dropped."""
        self.run(
            "update unit set wanted = null, result_id = null where region_id = %(region)s and level <> %(level)s",
            level=level,
        )
        for column, candidates in tiles.items():
            x, y = X // 2**level + column, Y // 2**level
            unit = (
                self.run(
                    "insert into unit (region_id, stage, key, level, x, y, wanted)"
                    " values (%(region)s, 'objects', %(key)s, %(level)s, %(x)s, %(y)s, '1')"
                    " on conflict (region_id, stage, key) do update set wanted = '1' returning id",
                    key=f"{level}/{x}",
                    level=level,
                    x=x,
                    y=y,
                )
                .fetchone()
                .id
            )
            result = self.db.value("build.add_result", unit=unit, digest=0, blob=None, summary={})
            self.db.copy("candidate", (self.candidate(result, column, 2**level, *each) for each in candidates))
            self.run("update unit set result_id = %(result)s where id = %(unit)s", result=result, unit=unit)
        with self.db.transaction():
            publish_objects(self.db, self.record, 0)
            self.db.execute("build.flip", region=self.record.id, stages=["objects"])
            follow_objects(self.db, self.record.id)
        return {round(row.x - X, 2): row.id for row in self.objects() if row.status == "present"}

    def candidate(self, result, column, size, east, detections, more=None):
        return {
            "result_id": result, "class": "pole", "label": "pole", "x": X + east, "y": Y + 30,
            "geom": point(*self.record.frame.to_lonlat(X + east, Y + 30), 0),
            "inset_m": min(east - column * size, (column + 1) * size - east, 30),
            "sigma_m": 0.5, "confidence": 0.9, "above_ground_m": 2.0,
            "detections": [self.detections[number] for number in detections],
        } | (more or {})  # fmt: skip

    def objects(self):
        return self.run(
            "select id, x, status, merged_into, sightings, above_ground_m,"
            " array(select detection_id from sighting where object_id = object.id order by 1) as shown"
            " from object where region_id = %(region)s order by id"
        ).fetchall()

    def sightings(self):
        rows = [row for row in self.objects() if row.shown or row.status == "present"]
        assert all(row.sightings == len(row.shown) and row.status == "present" for row in rows)
        return {round(row.x - X, 2): [self.detections.index(id_) for id_ in row.shown] for row in rows}


@pytest.fixture
def new_map(new_region, stores):
    return lambda: Map(new_region(crs=CRS), stores.db)


@pytest.fixture
def city(new_map):
    return new_map()


def test_an_id_follows_nearly_all_its_detections_however_far_and_into_another_tile(city):
    before = city.publish({0: [(5, [0, 1, 2, 3])]})
    assert city.publish({0: [], -1: [(-5, [1, 2, 3, 4], {"class": "bench"})]}) == {-5: before[5]}
    assert city.sightings() == {-5: [1, 2, 3, 4]}


def test_an_id_does_not_pass_to_a_distant_thing_that_its_remaining_rays_cross(city):
    old = city.publish({0: [(10, range(5))]})[10]
    assert city.publish({0: [(27, [2, 3, 4, 5])]})[27] != old
    assert city.publish({0: [(10, range(5))]}) == {10: old}


def test_an_id_does_not_displace_that_of_the_distant_thing(city):
    old = city.publish({0: [(10, [0, 1])]})[10]
    young = city.publish({0: [(10, [0, 1]), (27, [2, 3, 4])]})[27]
    assert city.publish({0: [(27, range(5))]}) == {27: young}
    assert {row.id: row.status for row in city.objects()} == {old: "withdrawn", young: "present"}


@pytest.mark.parametrize("order", [[(0, -1)], [(0,), (-1,)], [(-1,), (0,)]], ids=str)
def test_an_object_on_an_edge_is_published_once_whatever_the_order(city, order):
    tiles = {0: [(0.3, [0, 1, 2, 3]), (-2, [7, 8])], -1: [(0.2, [1, 2, 3, 4]), (-9, [5, 6])]}
    ids = [city.publish({column: tiles[column] for column in columns}) for columns in order]
    assert city.sightings() == {0.3: [0, 1, 2, 3], -2: [7, 8], -9: [5, 6]}
    assert ids[-1][0.3] == ids[0].get(0.3, ids[0].get(0.2))


def test_a_detection_that_two_objects_claim_shows_one(city):
    city.publish({0: [(9, [0, 1, 2, 3])], -1: [(-3, [3, 4, 5, 6])]})
    assert city.sightings() == {9: [0, 1, 2, 3], -3: [4, 5, 6]}


def test_the_older_id_survives_a_merge_and_merged_ids_point_to_the_survivor(city):
    first = city.publish({0: [(12, [0, 1])]})[12]
    three = city.publish({0: [(10, [2, 3, 4]), (11, [5, 6, 7, 8]), (12, [0, 1])]})
    assert city.publish({0: [(10.5, range(2, 9)), (12, [0, 1])]}) == {10.5: three[10], 12: first}
    assert city.publish({0: [(11, range(9))]}) == {11: first}
    assert [(row.status, row.merged_into) for row in city.objects()] == [("present", None), *[("merged", first)] * 2]
    assert city.sightings() == {11: list(range(9))}


def test_the_larger_part_of_a_split_keeps_the_id(city):
    whole = city.publish({0: [(10, range(6))]})[10]
    parts = city.publish({0: [(10, [0, 1]), (11, [2, 3, 4, 5])]})
    assert parts[11] == whole != parts[10]


def test_one_stray_detection_does_not_carry_an_id_away(city):
    old = city.publish({0: [(10, range(6))]})[10]
    young = city.publish({0: [(10, range(6)), (30, range(6, 12))]})[30]
    assert city.publish({0: [(30, range(5, 12))]}) == {30: young}
    assert {row.id: row.status for row in city.objects()} == {old: "withdrawn", young: "present"}


def test_a_withdrawn_object_comes_back_under_its_id(city):
    before = city.publish({0: [(10, [0, 1]), (20, [2, 3]), (30, [4, 5])]})
    assert city.publish({0: []}) == city.sightings() == {}
    after = city.publish({0: [(11, [6, 7]), (20, [8, 9], {"class": "bench"}), (33, [10, 11])]})
    assert after[11] == before[10]
    assert not {after[20], after[33]} & set(before.values())


def test_signs_on_one_pole_keep_their_ids_when_all_detections_are_new(city):
    def stack(first):
        return [
            (10 + first / 20, [first + 2 * i, first + 2 * i + 1], {"above_ground_m": 2 + 0.7 * i + first / 15})
            for i in range(3)
        ]

    city.publish({0: stack(0)})
    ids = [row.id for row in sorted(city.objects(), key=lambda row: row.above_ground_m)]
    city.publish({0: [(x, [d + 10 for d in found], more) for x, found, more in stack(4)]})
    assert [row.id for row in sorted(city.objects(), key=lambda row: row.above_ground_m)] == ids


def test_ids_outlive_a_change_of_tile_size(city):
    before = city.publish({0: [(10, [0, 1]), (200, [2, 3]), (220, [4, 5])]})
    assert city.publish({0: [(10, [0, 1])], 3: [(200, [2, 3])]}, level=6) == {10: before[10], 200: before[200]}
    assert city.publish({0: [(10, [0, 1]), (200, [2, 3]), (220, [4, 5])]}) == before


def test_a_change_leaves_distant_tiles_and_other_regions_alone(city, new_map):
    other = new_map()
    elsewhere, before = other.publish({0: [(10, [0, 1])]}), city.publish({0: [(10, [0, 1])], 3: [(800, [2, 3])]})
    assert city.publish({0: []}) == {800: before[800]}
    assert other.publish({}) == elsewhere


def test_a_change_rewrites_only_those_objects_of_the_next_tile_that_it_bears_on(city):
    def versions():
        return dict(city.run("select id, ctid::text from object where region_id = %(region)s").fetchall())

    ids = city.publish({0: [(9, [0, 1, 2])], -1: [(-3, [3, 4, 5, 6]), (-90, [7, 8])]})
    before = versions()
    assert city.publish({0: [(9, [0, 1, 2, 3])]}) == ids
    assert city.sightings() == {9: [0, 1, 2, 3], -3: [4, 5, 6], -90: [7, 8]}
    assert [before[number] == versions()[number] for number in (ids[-3], ids[-90])] == [False, True]
    assert city.publish({0: [(9, [0, 1, 2])]}) == ids
    assert city.sightings() == {9: [0, 1, 2], -3: [3, 4, 5, 6], -90: [7, 8]}
