"""How many write transactions a build of the street product makes: `python -m benchmarks.transactions`.

Every transaction that writes takes a transaction id, so the count includes planning, publishing and autovacuum.
"""

from benchmarks.harness import data, print_table, scratch_workspace, step

NEXT_ID = "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint"


def measure():
    with scratch_workspace() as (workspace, _):
        region, connection = workspace.region("street"), workspace._session.stores.db.connection
        region.ingest_photos(data("street/kitti-00/photos"))
        (before,) = connection.execute(NEXT_ID).fetchone()
        assert region.build("street").complete
        count, photos = connection.execute(NEXT_ID).fetchone()[0] - before, len(region.layer("cameras"))
    return {"Photos": photos, "Write transactions": count, "For each photo": count / photos}


if __name__ == "__main__":
    print_table("Write transactions of a build of kitti-00", [step("transactions", measure)])
