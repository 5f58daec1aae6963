"""Each feature through the command, the Python API and HTTP: `python -m benchmarks.interfaces [small] [large]`.

The input is a generated town that nothing was tuned on. The large one has ten times the streets, and ten times the
photos to localize. A command's time has its start-up in it. Python and HTTP have a Ray that is up, and they localize
with warm models. The products that run a model are built once, by the command.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context

import httpx
import pandas as pd

from benchmarks.harness import measured, print_table, scratch_workspace, step
from urbanloc.demo.drives import survey
from urbanloc.demo.files import write_survey
from urbanloc.demo.geodata import HEIGHTS, write_geodata, write_register
from urbanloc.demo.queries import QUERIES, write_queries
from urbanloc.demo.town import Town
from urbanloc.platform.cluster.launcher import start_ray

SEED, TOKEN = 77, "a-token-for-the-benchmark"
SIZES = {"small": ((1, 1), 2), "large": ((5, 2), 20)}
"""Crossings, and photos to localize."""
QUERY = "select class, count(*), avg(sigma_m) from objects group by class"


def write_town(folder, crossings, queries):
    town = Town(SEED, crossings)
    files = write_survey(folder, town, survey(town))
    write_geodata(files, town)
    write_register(files, town)
    write_queries(folder, town, queries)
    poses = folder / "truth/flight.csv"
    lens = pd.read_csv(folder / "flight/cameras.csv")[["camera_model", "camera_params"]]
    pd.read_csv(poses).join(lens).assign(width=800, height=600).to_csv(folder / "views.csv", index=False)
    return files


class Command:
    def __init__(self, workspace, folder):
        self.folder = folder

    def run(self, *arguments):
        subprocess.run([sys.executable, "-m", "urbanloc", *map(str, arguments)], check=True, capture_output=True)

    def ingest(self, kind, path, **options):
        flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
        self.run("ingest", kind, "Command", path, *flags)

    def build(self, product):
        self.run("build", "Command", "--only", product)

    def refresh(self):
        self.run("source", "refresh", "Command")

    def sql(self):
        self.run("sql", QUERY)

    def export(self):
        self.run("export", "Command", "objects", self.folder / "command.geojson")

    def render(self):
        self.run("render", "Command", "--cameras", self.folder / "views.csv", "--output", self.folder / "command")

    def localize(self, method, photos):
        self.run("localize", "Command", photos, "--method", method)


class Python:
    def __init__(self, workspace, folder):
        self.workspace, self.region, self.folder = workspace, workspace.region("Python"), folder
        start_ray()

    def ingest(self, kind, path, **options):
        getattr(self.region, f"ingest_{kind}")(path, **options)

    def build(self, product):
        self.region.build(product)

    def refresh(self):
        self.region.refresh()

    def sql(self):
        self.workspace.sql(QUERY)

    def export(self):
        self.region.export("objects", self.folder / "python.geojson")

    def render(self):
        self.region.render(self.folder / "views.csv", self.folder / "python")

    def localize(self, method, photos):
        self.workspace.region("Command").localize(photos, method=method)


class HTTP:
    refresh = render = None

    def __init__(self, client):
        self.client = client

    def job(self, route, **body):
        job = self.client.post(f"/regions/HTTP/jobs/{route}", json=body).raise_for_status().json()
        while not job["finished_at"]:
            time.sleep(0.02)
            job = self.client.get(f"/jobs/{job['id']}").json()
        assert job["status"] == "succeeded", job

    def ingest(self, kind, path, **options):
        self.job(f"ingest/{kind}", paths=[str(path)], **options)

    def build(self, product):
        self.job("build", only=[product])

    def sql(self):
        self.client.post("/sql", json={"query": QUERY}).raise_for_status()

    def export(self):
        self.client.get("/collections/objects/items?region=HTTP&limit=1000").raise_for_status()

    def localize(self, method, photos):
        rows = pd.read_csv(photos / "cameras.csv", index_col="name").to_dict("index")
        for path in sorted(photos.glob("*.jpg")):
            row, photo = rows.get(path.name, {}), path.read_bytes()
            self.client.post(
                "/regions/Command/localize", params=row | {"method": method}, content=photo
            ).raise_for_status()


@contextmanager
def served(workspace):
    with workspace.serve(port=0) as url:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:
            yield HTTP(client)


def tour(user, files, folder):
    """Yields each feature's name and how to use it. Those without a name only warm a model."""
    yield "ingest ortho", partial(user.ingest, "ortho", files.ortho)
    yield "ingest dsm", partial(user.ingest, "dsm", files.dsm)
    yield None, partial(user.ingest, "dsm", files.ground, terrain=True)
    yield "ingest buildings", partial(user.ingest, "buildings", files.buildings, heights=HEIGHTS)
    yield "ingest photos", partial(user.ingest, "photos", files.photos)
    yield "ingest detections", partial(user.ingest, "detections", files.detections)
    yield "ingest assets", partial(user.ingest, "assets", files.register)
    yield "build poses", partial(user.build, "poses")
    yield "build objects", partial(user.build, "objects")
    yield "build, with nothing new", partial(user.build, "objects")
    yield "source refresh, with nothing new", user.refresh
    yield from {"sql": user.sql, "objects as GeoJSON": user.export, "render": user.render}.items()
    for method, photos in QUERIES.items():
        if isinstance(user, Command):
            yield f"build {method}", partial(user.build, method)
        else:
            yield None, partial(user.localize, method, folder / "first" / photos)
        yield f"localize {method}", partial(user.localize, method, folder / photos)


def measure(crossings, queries):
    rows = {}

    def time_each(user):
        for feature, use in tour(user, files, folder):
            if use:
                with measured(memory=True) as usage:
                    use()
                if feature:
                    name = type(user).__name__
                    rows.setdefault(feature, {}).update({f"{name}, s": usage.seconds, f"{name}, MB": usage.peak_mb})
                    print(name, feature, f"{usage.seconds:.2f} s", file=sys.stderr)

    os.environ.update(URBANLOC_API_TOKEN=TOKEN, URBANLOC_ALLOWED_SOURCES="/")
    with scratch_workspace() as (workspace, folder):
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # Its memory is not the product's.
            files = apart.submit(write_town, folder, crossings, queries).result()
        for photos in set(QUERIES.values()):
            (first := folder / "first" / photos).mkdir(parents=True)
            for path in (folder / photos / "cameras.csv", min((folder / photos).glob("*.jpg"))):
                shutil.copy(path, first)
        time_each(Command(workspace, folder))
        time_each(Python(workspace, folder))
        with served(workspace) as user:
            time_each(user)
        photos = workspace.region("Command").describe()["images"]
    return photos, [{"Feature": feature, **row} for feature, row in rows.items()]


if __name__ == "__main__":
    for size in [word for word in sys.argv[1:] if word in SIZES] or SIZES:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # With no Ray and no models from the size before.
            photos, rows = step(f"interfaces-{size}", lambda size=size: fresh.submit(measure, *SIZES[size]).result())
        print_table(f"A {size} town: {photos} photos, and {SIZES[size][1]} to localize or render", rows)
