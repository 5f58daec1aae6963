"""What a city would cost, from the rates of a small build: `python -m benchmarks.cost`.

The street rates are those of kitti-00, searched by the default detector. The raster rates are those of a generated
square kilometre. CPU time is the whole machine's, and so includes PostgreSQL, Ray and the start of workers.
"""

from pathlib import Path

from benchmarks import generated_geodata as generated
from benchmarks.harness import data, measured, print_table, scratch_workspace, step
from urbanloc.platform.cluster.launcher import start_ray

CITY = {"photo": 5_000_000, "km²": 500}
ORTHO_PIXEL_M, DSM_PIXEL_M = 0.2, 0.5


def measure():
    rates = []

    def stored():
        blobs = sum(path.stat().st_size for path in Path(stores.store_location).rglob("*") if path.is_file())
        return blobs, stores.db.connection.execute("select pg_database_size(current_database())").fetchone()[0]

    def rate(name, unit, count, work, *arguments):
        before = stored()
        with measured() as usage:
            assert work(*arguments).complete
        blobs, database = (after - earlier for after, earlier in zip(stored(), before, strict=True))
        rates.append([name, unit, usage.cpu_seconds / count, blobs / count, database / count])

    with scratch_workspace() as (workspace, folder):
        stores, street, air = workspace._session.stores, workspace.region("street"), workspace.region("air")
        start_ray()
        photos = data("street/kitti-00/photos")
        count = len(list(photos.glob("*.jpg")))
        rate("ingest photos", "photo", count, street.ingest_photos, photos)
        for product in ("poses", "objects", "street"):
            rate(f"build {product}", "photo", count, street.build, product)
        for layer, pixel in (("ortho", ORTHO_PIXEL_M), ("dsm", DSM_PIXEL_M)):
            side = round(1000 / pixel)
            source = generated.raster(folder / f"{layer}.tif", layer, side, side, pixel)
            rate(f"ingest {layer}, {pixel} m", "km²", 1, getattr(air, f"ingest_{layer}"), source)
        rate("build ortho", "km²", 1, air.build, "ortho")
    return rates


if __name__ == "__main__":
    rows = [
        {
            "Step": name,
            "Core-hours": seconds * CITY[unit] / 3600,
            "Storage, GB": (blobs + database) * CITY[unit] / 1e9,
        }
        for name, unit, seconds, blobs, database in step("cost", measure)
    ]
    total = {column: sum(row[column] for row in rows) for column in list(rows[0])[1:]}
    print_table("Extrapolated to 5 million photos and 500 km²", [*rows, {"Step": "All", **total}])
