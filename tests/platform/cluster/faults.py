"""Things that go wrong while a site builds a map, and the comparison of that map with another."""

import shutil
from contextlib import closing

import psycopg

from tests.jobs.stages.sfm.surveys import assert_same_poses
from tests.platform.cluster.site import wait_for
from urbanloc.demo.drives import straight_street
from urbanloc.demo.files import write_survey
from urbanloc.demo.town import Town

SETTINGS = {"tile_m": 32, "max_keypoints": 600, "max_image_px": 400, "detector": "none"}


def build_on_one_node(region, folder):
    town = Town(21, 1)
    files = write_survey(folder, town, straight_street(town, frames=24, step_m=2.5))
    region.ingest_photos(files.photos)
    region.ingest_detections(files.detections)
    region.configure(**SETTINGS)
    region.build("objects")
    return files


def ingest(site, name, files):
    """The files are on the head's disk alone."""
    shutil.copytree(files.photos, site.head.disk / "photos", dirs_exist_ok=True)
    shutil.copy(files.detections, site.head.disk / "detections.json")
    site.head.run("ingest", "photos", name, "/tmp/photos")
    site.head.run("ingest", "detections", name, "/tmp/detections.json")
    site.head.run("region", "set", name, *(f"{setting}={value}" for setting, value in SETTINGS.items()))


class Build:
    def __init__(self, site, name):
        self.site, self.name = site, name
        self.driver, self.log = site.head.begin("build", name, "--only=objects")

    def suffer(self, fault, stage):
        """Strikes once `stage` has begun. Commits are held up first, so that it is sure to hit work under way."""
        begun = "select from unit join region on region.id = region_id where name = %s and stage = %s limit 1"
        wait_for(lambda: self._query(begun, self.name, stage), stage)
        with closing(psycopg.connect(self.site.postgres.url)) as holder:
            holder.execute("select from urbanloc.region where name = %s for no key update", [self.name])
            wait_for(self.committing, "a commit")
            fault(self, holder.close)

    def committing(self):
        rows = self._query("select host(client_addr) from pg_stat_activity where wait_event_type = 'Lock'")
        return [node for node in self.site.nodes.values() if (node.address,) in rows]

    def finish(self):
        assert self.driver.wait(600) == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text()

    def notices(self, message):
        wait_for(lambda: message in " ".join(self.log.read_text().split()) or self.driver.poll(), message)

    def _query(self, *query):
        assert self.driver.poll() is None, self.log.read_text()
        return self.site.query(*query)


def worker_killed(build, _):
    build.committing()[0].kill_workers()


def node_killed(build, _):
    south = build.site.nodes["south"]
    wait_for(lambda: south in build.committing(), "work on the node south")
    south.kill()


def driver_killed(build, release):
    build.driver.kill()
    release()
    wait_for(lambda: not build.site.query("select from pg_locks where locktype = 'advisory'"), "the region to be free")
    build.driver, build.log = build.site.head.begin("build", build.name, "--only=objects")


def postgres_restarted(build, _):
    build.site.postgres.stop()
    build.notices("PostgreSQL")
    build.site.postgres.start()


def store_down(build, release):
    build.site.store.stop()
    release()
    build.notices("store")
    build.site.store.start()


def assert_same_map(region, expected):
    assert_same_poses(region, expected)
    objects, wanted = (each.layer("objects").to_crs(32632) for each in (region, expected))
    assert list(objects["class"]) == list(wanted["class"]) != []
    assert list(objects.sightings) == list(wanted.sightings)
    assert objects.distance(wanted).max() < 0.02
    for layer in ("cameras", "sightings", "tiles"):
        assert len(region.layer(layer)) == len(expected.layer(layer))
    assert set(region.layer("tiles").status) == {"done"}
