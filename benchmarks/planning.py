"""Planning a region of 100,000 tiles: `python -m benchmarks.planning [N]`.

The region is generated in SQL: N photos in each tile (by default one), each with pixels and a detection. Nothing is
computed, and every planned unit is marked as built.
"""

import sys

from benchmarks.harness import measured, print_table, scratch_workspace, step
from urbanloc.jobs.build.plan import plan_stage
from urbanloc.jobs.stages.pipeline import STAGES

COLUMNS, ROWS = 400, 250
NEW_PHOTOS = 100

FILL = """
with source as (
    insert into source (region_id, kind, location, options) values (%(region)s, 'photos', random(), '{}')
    returning id
), images as (
    insert into image (
        region_id, source_id, uid, name, blob, width, height, camera_model, camera_params, camera_source, lon, lat, x, y
    )
    select %(region)s, source.id, source.id || '/' || n, n, md5(n::text), 640, 480,
        'SIMPLE_PINHOLE', '{500,320,240}', 'exif',
        9 + east / 75000, north / 111000, 500000 + east, north
    from source, (
        select n, (n / %(each)s %% %(columns)s + random()) * 256 - 32 as east,
            (n / %(each)s / %(columns)s + 20800 + random()) * 256 as north
        from generate_series(0, %(count)s - 1) n
    ) places
    returning id, source_id
), inspections as (
    insert into inspection (image_id, source_id, classes) select id, source_id, '{bench}' from images
)
insert into detection (image_id, source_id, uid, class, label, box)
select id, source_id, '1', 'bench', 'bench', '{0.4,0.4,0.5,0.5}' from images
"""


def measure(photos_per_tile):
    with scratch_workspace() as (workspace, _):
        region, db = workspace.add_region("city", crs="EPSG:32632"), workspace._session.stores.db
        record, count = region._record, COLUMNS * ROWS * photos_per_tile

        def plan_all():
            return sum(plan_stage(db, record, stage, adopt=True).to_run for stage in STAGES)

        sizes = {"region": record.id, "each": photos_per_tile, "columns": COLUMNS, "count": count}
        db.connection.execute(FILL, sizes)
        db.connection.execute("vacuum analyze")
        with measured() as whole:
            units = plan_all()
        db.connection.execute("update unit set built_from = wanted")
        db.connection.execute("vacuum analyze")
        with measured() as idle:
            assert not any(stage.to_run for stage in region.build().stages)
        db.connection.execute(FILL, sizes | {"each": NEW_PHOTOS, "count": NEW_PHOTOS})
        with measured() as local:
            assert plan_all() >= NEW_PHOTOS
    return {
        "Photos": f"{sizes['count']:,}",
        "Units": f"{units:,}",
        "The whole region, s": whole.seconds,
        f"After {NEW_PHOTOS} new photos, s": local.seconds,
        "A build with nothing to do, s": idle.seconds,
    }


if __name__ == "__main__":
    each = int(next((word for word in sys.argv[1:] if word.isdigit()), 1))
    print_table("Planning 100,000 tiles", [step(f"planning-{each}", lambda: measure(each))])
