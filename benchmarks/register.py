"""The check of a register: `python -m benchmarks.register [real] [scale]`.

`real` builds two streets with the default settings, and checks registers made from their model-labelled inventories,
with planted faults. `scale` times the pairing of a generated register of 200,000 entries.
"""

import sys
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.harness import data, measured, print_table, scratch_workspace, step
from urbanloc.geo.frame import frame_of
from urbanloc.ingest.inventory import follow_objects
from urbanloc.storage.database import point

STREETS = {"kitti-00": ("kitti-00/photos", "kitti-00"), "lund": ("lund", "lund-truth")}
STATUSES = ("matched", "uncertain", "displaced", "other_class", "missing", "unverified", "not_looked_at")
TRIALS, ABSENT, DISPLACED, DISPLACED_M, SHIFT_M = 10, 3, 2, 5.0, 4.0
CLEARANCE_M = 4.0  # An invented entry is at least this far from every true asset of its class.
ENTRIES, CRS = 200_000, "EPSG:32632"


def places(frame, table):
    """As complex numbers, east + i north."""
    x, y = frame.from_lonlat(table.lon.to_numpy(), table.lat.to_numpy())
    return x + 1j * y


def plant_faults(truth, cameras, random):
    """An absent entry stands beside one camera as a true asset of its class stands beside another."""
    register = truth.assign(fault=np.where(truth.optional, "true, doubtful label", "true"))
    sure = register.index[register.optional == 0]
    for row in random.choice(sure, DISPLACED, replace=False):
        register.loc[row, "place"] += DISPLACED_M * np.exp(2j * np.pi * random.random())
        register.loc[row, "fault"] = "displaced by 5 m"
    heading, absent = np.exp(1j * np.angle(np.gradient(cameras))), []
    while len(absent) < ABSENT:
        model, to = truth.loc[random.choice(sure)], random.integers(len(cameras) // 4, len(cameras))
        beside = np.abs(cameras - model.place).argmin()
        place = cameras[to] + (model.place - cameras[beside]) * heading[to] / heading[beside]
        if np.abs(truth.place[truth["class"] == model["class"]] - place).min() > CLEARANCE_M:
            absent.append({"id": f"absent{len(absent)}", "class": model["class"], "place": place, "fault": "absent"})
    return pd.concat([register, pd.DataFrame(absent)], ignore_index=True)


def check_street(region, name, folder):
    """Counts of statuses for each kind of entry. Every other register with faults is also shifted as a whole."""
    frame, files = region._record.frame, data(f"street/{STREETS[name][1]}")
    truth, cameras = pd.read_csv(files / "truth_inventory.csv"), pd.read_csv(files / "truth_cameras.csv")
    truth["place"], cameras = places(frame, truth), places(frame, cameras.sort_values("name"))
    counts = defaultdict(Counter)

    def check(register, shift=0):
        lon, lat = frame.to_lonlat(*(part(register.place.to_numpy() + shift) for part in (np.real, np.imag)))
        register[["id", "class"]].assign(lon=lon, lat=lat).to_csv(folder / f"{name}.csv", index=False)
        region.ingest_assets(folder / f"{name}.csv")
        for row in register.merge(region.layer("asset_matches"), left_on="id", right_on="asset_id").itertuples():
            counts[row.fault][row.status] += 1

    check(truth[truth.optional == 0].assign(fault="true, in a register with no faults"))
    for trial in range(TRIALS):
        random = np.random.default_rng(trial)
        check(plant_faults(truth, cameras, random), trial % 2 * SHIFT_M * np.exp(2j * np.pi * random.random()))
    return [
        {"street": name, "entries": fault, "all": found.total()} | {status: found[status] for status in STATUSES}
        for fault, found in counts.items()
    ]


def real(name):
    with scratch_workspace() as (workspace, folder):
        region = workspace.region(name)
        region.ingest_photos(data(f"street/{STREETS[name][0]}"))
        region.build("objects")
        return check_street(region, name, folder)


def scale():
    """A city of 100 square kilometres, whose register is 3 m off in one half. One object in twenty is lacking."""
    random, frame = np.random.default_rng(0), frame_of(CRS)
    xy = random.uniform(0, 10_000, (ENTRIES, 2)) + np.array([500_000, 5_330_000])
    xy = xy[KDTree(xy).indices]
    classes = random.choice(["street_light", "traffic_sign", "manhole"], ENTRIES)
    lon, lat = frame.to_lonlat(*(xy + random.normal(0, 0.3, xy.shape) + 3 * (xy[:, :1] > 505_000) * (1, 0)).T)
    register = pd.DataFrame({"id": range(ENTRIES), "class": classes, "lon": lon, "lat": lat})
    rows = []
    with scratch_workspace() as (workspace, folder):
        region, db = workspace.add_region("city", crs=CRS), workspace._session.stores.db

        def timed(title, action):
            with measured() as usage:
                action()
            rows.append({"work": title, "seconds": usage.seconds})

        same = {"region_id": region._record.id, "status": "present", "sigma_m": 0.5, "confidence": 0.9, "sightings": 5}
        mapped = zip(classes.tolist(), *xy.T.tolist(), *frame.to_lonlat(*xy.T), strict=True)
        db.copy(
            "object",
            (
                same | {"class": kind, "label": kind, "x": x, "y": y, "geom": point(lon, lat, 0)}
                for number, (kind, x, y, lon, lat) in enumerate(mapped)
                if number % 20
            ),
        )
        db.execute("backup.analyze")
        timed("Grouping every support", lambda: follow_objects(db, region._record.id))
        register.to_csv(path := folder / "register.csv", index=False)
        timed("Reading the register and pairing all of it", lambda: region.ingest_assets(path))
        register.loc[::20_000, "lon"] += 1e-4
        register.to_csv(path, index=False)
        timed("Reading it again, with 10 entries moved", lambda: region.ingest_assets(path))
        db.connection.execute("update object set x = x + 1 where id <= 100")
        timed("Following 100 neighbouring objects that moved", lambda: follow_objects(db, region._record.id))
        timed("A review", lambda: region.reject(5000))
        timed("Counting the statuses", lambda: workspace.sql("select status, count(*) from asset_matches group by 1"))
    return rows


if __name__ == "__main__":
    parts = [word for word in sys.argv[1:] if not word.startswith("--")] or ["real", "scale"]
    if "real" in parts:
        rows = [row for name in STREETS for row in step(f"register-{name}", lambda name=name: real(name))]
        print_table("Registers with planted faults (real photos, model-labelled)", rows)
    if "scale" in parts:
        print_table(f"A register of {ENTRIES:,} entries (generated)", step("register-scale", scale))
