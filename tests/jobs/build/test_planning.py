"""A stage is planned again where what it reads has changed, and only there."""

import random

import pytest

from urbanloc import Workspace
from urbanloc.jobs.build import plan
from urbanloc.jobs.build.plan import find_differences, plan_stage
from urbanloc.jobs.stages.pipeline import STAGES

EAST, NORTH, LENGTH_M, WIDTH_M = 500_000, 5_330_000, 1500, 300
SOME_IMAGES = "select id from image where region_id = %(region)s order by random() limit 2"
IMAGES = """
    insert into image (
        region_id, source_id, uid, name, blob, width, height, camera_model, camera_params, camera_source, lon, lat, x, y
    )
    select %(region)s, %(source)s, random(), n, case when n %% 5 > 0 then md5(random()::text) end, 64, 48,
        'SIMPLE_PINHOLE', '{50,32,24}', 'exif', 9, 48, %(x)s + 9 * random(), %(y)s + 9 * random()
    from generate_series(1, 5) n
"""
LABELS = f"""
    with searched as (
        insert into inspection (image_id, source_id, classes)
        select id, %(source)s, '{{bench}}' from ({SOME_IMAGES}) image
        on conflict do nothing returning image_id
    )
    insert into detection (image_id, source_id, uid, class, label, box)
    select image_id, %(source)s, random(), 'bench', 'bench', '{{0.4,0.4,0.5,0.5}}' from searched
"""
RASTER = """
    with file as (
        insert into raster_file (source_id, name, stamp, from_points, crs) values (%(source)s, random(), '', false, '')
        returning id
    )
    insert into raster_tile (file_id, region_id, layer, level, x, y, resolution, west, south, east, north, geom, blob, bytes, digest)
    select id, %(region)s, layer, 8, 0, 0, 1, west, south, west + 64, south + 64, st_makeenvelope(0, 0, 1, 1, 4326), 'a', 0, id
    from file, unnest(array['ortho', 'dsm', 'ground']) layer, lateral (select 32 * (%(x)s::int / 32), 32 * (%(y)s::int / 32)) at (west, south)
"""  # noqa: E501
BUILDING = """
    with file as (insert into building_file (source_id, name, stamp) values (%(source)s, random(), '') returning id)
    insert into building (
        region_id, file_id, uid, repeat, lod, height_source, west, south, base, east, north, roof, area_m2, geom, attributes, mesh
    )
    select %(region)s, id, id, 0, 1, '', %(x)s, %(y)s, 0, %(x)s + 20, %(y)s + 20, 9, 1, 'MULTIPOLYGON Z EMPTY', '{}', '' from file
"""  # noqa: E501
CONTROL = f"""
    insert into control_point (region_id, source_id, name, is_check, x, y, geom, image_ids, pixels)
    values (%(region)s, %(source)s, random(), false, 0, 0, 'POINT Z (9 48 0)', array({SOME_IMAGES}), '{{0,0,0,0}}')
"""
ADDITIONS = [IMAGES, LABELS, RASTER, BUILDING, CONTROL]
EDITS = [
    f"update image set x = %(x)s, y = %(y)s where id in ({SOME_IMAGES})",
    f"update image set blob = md5(random()::text), lever_arm = '{{1,0,0}}' where id in ({SOME_IMAGES})",
    f"update image set x = null, y = null where id in ({SOME_IMAGES})",
    f"delete from image where id in ({SOME_IMAGES})",
    "update inspection set classes = '{bench,pole}' where source_id = %(source)s and random() < 0.3",
    "delete from detection where source_id = %(source)s and random() < 0.3",
    *(
        f"delete from {table} where id = (select min(id) from {table} where region_id = %(region)s)"
        for table in ("raster_tile", "building", "control_point")
    ),
]
# Most stale units get a new result, with the rows that later plans read. The others stay stale, as if they had failed.
COMPUTE = """
    with built as (
        insert into result (unit_id, digest, blob, summary)
        select id, random() * 1e15, 'a', '{"replaces": [], "adds": ["bench"], "rejects": [], "sign_types": 0}'
        from unit
        where region_id = %(region)s and stage = %(stage)s and wanted is distinct from built_from and random() < 0.8
        returning id, unit_id
    ), photo as (
        select built.id as result_id, image.*
        from built
        join unit on unit.id = unit_id
        join image on image.region_id = unit.region_id and blob is not null
            and (image.id = image_id or in_tile(image.x, image.y, level, unit.x, unit.y))
    ), matches as (
        insert into matched_image select result_id, id, random() * 1e15 from photo where %(stage)s = 'match'
    ), poses as (
        insert into pose (
            result_id, image_id, x, y, z, rotation, camera_model, camera_params, geom, heading, pitch, roll, sigma_m, points
        )
        select result_id, id, x, y, 0, '{}', '', '{}', geom, 0, 0, 0, random(), 0
        from photo
        where %(stage)s = 'align' and random() < 0.8
    ), searches as (
        insert into inspection (image_id, result_id, classes) select id, result_id, '{pole}' from photo where %(stage)s ~ 'detect'
    ), detections as (
        insert into detection (image_id, result_id, uid, class, label, score, box)
        select id, result_id, random(), 'pole', 'pole', random(), '{0,0,1,1}' from photo where %(stage)s ~ 'detect'
    )
    update unit set result_id = built.id, built_from = wanted from built where unit.id = unit_id
"""  # noqa: E501


class City:
    """A long region whose rows are made up, and whose stages are planned but not computed."""

    def __init__(self, region, db, seed, tile_m):
        region.configure(tile_m=tile_m, detect_spacing_m=20)
        self.region, self.db, self.random = region._record, db, random.Random(seed)
        self.source = db.value("sources.begin", region=self.region.id, kind="photos", location="", options={})
        db.connection.execute("select setseed(%s)", [seed / 100])

    def run(self, statement, db=None, **more):
        place = {"x": EAST + self.random.uniform(0, LENGTH_M), "y": NORTH + self.random.uniform(0, WIDTH_M)}
        given = {"region": self.region.id, "source": self.source} | place | more
        return (db or self.db).connection.execute(statement, given)

    def plan(self, name, adopt=True):
        return plan_stage(self.db, self.region, next(stage for stage in STAGES if stage.name == name), adopt)

    def differences_from_a_whole_plan(self, stage):
        with self.db.transaction():
            return find_differences(self.db, self.region, stage, None)


@pytest.fixture
def new_city(new_region, stores):
    return lambda seed=0, tile_m=64: City(new_region(crs="EPSG:32632"), stores.db, seed, tile_m)


@pytest.fixture
def scopes(monkeypatch):
    """The scope of each plan that is made."""
    made = []
    monkeypatch.setattr(plan, "find_differences", lambda *given: made.append(given[-1]) or find_differences(*given))
    return made


def test_every_table_that_a_plan_reads_is_watched_or_holds_results(new_city):
    city = new_city()
    for stage in STAGES:
        city.plan(stage.name)
    unwatched = city.run(
        """
        select distinct relname from stage_plan, pg_class
        where region_id = %(region)s and relname = any(reads) and relnamespace = 'urbanloc'::regnamespace
          and not exists (select from pg_trigger where tgrelid = pg_class.oid and tgname = 'note_update')
          and not exists (select from pg_attribute where attrelid = pg_class.oid and attname = 'result_id' and attnotnull)
        """  # noqa: E501
    )
    # A source's kind never changes, and its rows are watched.
    assert {name for (name,) in unwatched} == {"unit", "result", "source"}


@pytest.mark.parametrize(("seed", "tile_m"), [(1, 32), (2, 128)])
def test_after_any_changes_the_units_are_those_of_a_plan_from_nothing(new_city, viewer, scopes, seed, tile_m):
    city = new_city(seed, tile_m)
    for statement in 25 * [IMAGES] + 8 * ADDITIONS:
        city.run(statement)
    changes = city.random.sample(ADDITIONS + EDITS, len(ADDITIONS + EDITS))
    for first in range(-2, len(changes), 2):
        for statement in changes[first : first + 2]:
            city.run(statement)
        for stage in STAGES:
            if first >= 0 and city.random.random() < 0.15:  # As in a build of other products.
                continue
            dry, report = city.plan(stage.name, adopt=False), city.plan(stage.name)
            assert city.differences_from_a_whole_plan(stage) == 0, (stage.name, changes[first : first + 2])
            assert (dry.up_to_date, dry.stale) == (report.up_to_date, report.stale)
            needed = (
                "select count(*) from unit where region_id = %(region)s and stage = %(stage)s and wanted is not null"
            )
            assert report.up_to_date + report.to_run == city.run(needed, stage=stage.name).fetchone()[0]
            city.run(COMPUTE, stage=stage.name)
    assert sum(scope is not None for scope in scopes) > len(scopes) / 2


def test_a_change_is_planned_only_where_it_lies_and_by_the_stages_that_read_it(new_city, scopes):
    city = new_city(tile_m=256)
    for kilometre in range(5):
        city.run(IMAGES, x=EAST + 1024 * kilometre + 90, y=NORTH + 40)
    for stage in STAGES:
        city.plan(stage.name)
    scopes.clear()
    assert [city.plan(stage.name).stale for stage in STAGES[:2]] == [{"new": 20}, {"new": 5}]
    city.run(BUILDING, x=EAST + 90, y=NORTH + 40)
    for name in ("features", "match", "align", "objects", "references"):
        city.plan(name)
    assert scopes == []
    city.plan("reconstruct")
    assert [scope.tiles for scope in scopes] == [{(EAST // 256, NORTH // 256)}]


def test_a_change_that_commits_while_its_image_moves_and_is_planned_is_not_lost(new_city):
    city, objects = new_city(), next(stage for stage in STAGES if stage.name == "objects")
    city.run(IMAGES)
    city.plan("objects")
    with Workspace() as other, (slow := other._session.stores.db).transaction():
        city.run(LABELS, slow)
        city.run("update image set x = x + 5000 where region_id = %(region)s")
        assert city.plan("objects").to_run == 0
    assert city.plan("objects").to_run > 0
    assert city.differences_from_a_whole_plan(objects) == 0
