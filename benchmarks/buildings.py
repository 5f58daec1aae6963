"""Ingesting city models: speed against parsing the file whole, memory at ten times the size, and LoD1 accuracy."""

import json
import re
import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks.harness import data, measured, print_table, scratch_workspace, step

SIZES = (20_000, 200_000) if "--full" in sys.argv else (3000, 30_000)


def repeated_citygml(path, count):
    """Copies of a real LoD2 tile's buildings, under new ids."""
    text = data("formats/citygml/LoD2_32_325_5729_1_NW.gml").read_text()
    members = re.findall(r"<core:cityObjectMember>.*?</core:cityObjectMember>", text, re.DOTALL)
    with path.open("w") as file:
        file.write(text[: text.index(members[0])])
        file.writelines(
            members[i % len(members)].replace('Building gml:id="', f'Building gml:id="{i}') for i in range(count)
        )
        file.write("</core:CityModel>")


def repeated_cityjson(path, count):
    """Copies of a real LoD2 model's buildings. They are written one by one, which keeps this process small."""
    model = json.loads(data("formats/cityjson/multi_lod.json").read_text())
    objects, vertices = list(model.pop("CityObjects").values()), model.pop("vertices")
    model["metadata"] = {"referenceSystem": "https://www.opengis.net/def/crs/EPSG/0/7415"}

    def shifted(indices, by):
        return [shifted(inner, by) for inner in indices] if isinstance(indices, list) else indices + by

    with path.open("w") as file:
        file.write(json.dumps(model)[:-1] + ', "CityObjects": {')
        for i in range(count):
            body, by = objects[i % len(objects)], i // len(objects) * len(vertices)
            geometry = [shape | {"boundaries": shifted(shape["boundaries"], by)} for shape in body["geometry"]]
            file.write(f'{"," * bool(i)}"{i}": {json.dumps(body | {"geometry": geometry})}')
        file.write('}, "vertices": [')
        file.writelines("," * bool(i) + json.dumps(vertices)[1:-1] for i in range(count // len(objects) + 1))
        file.write("]}")


def ingest(path, count, write, parser):
    write(path, count)
    with measured(memory=True) as ours:
        command = ["-m", "urbanloc", "ingest", "buildings", f"{path.stem}{count}", path, "--json"]
        report = subprocess.run([sys.executable, *command], check=True, capture_output=True).stdout
    assert json.loads(report)["counts"]["added"] == count
    with measured(memory=True) as whole:
        subprocess.run([sys.executable, "-c", f"{parser}; import time; time.sleep(0.6)", path], check=True)
    return {
        "format": path.stem,
        "buildings": f"{count:,}",
        "file MB": path.stat().st_size / 2**20,
        "seconds": ours.seconds,
        "peak MB": ours.peak_mb,
        "only parsing it whole: seconds": whole.seconds - 0.6,
        "its peak MB": whole.peak_mb,
    }


def delft(workspace):
    folder, made, published = data("geodata/delft"), workspace.region("made"), workspace.region("published")
    made.ingest_lidar(*sorted(folder.glob("*.laz")), crs="EPSG:7415")
    made.ingest_buildings(folder / "bgt_pand.sqlite")
    published.ingest_buildings(folder / "testarea.json")
    ours, theirs = (region.layer("buildings").set_index("uid") for region in (made, published))
    errors = {name: (ours[name] - theirs[name]).abs().dropna() for name in ("roof_alt", "base_alt")}
    return [
        {"height": name, "buildings": len(error), "median m": error.median(), "90% m": np.percentile(error, 90)}
        for name, error in errors.items()
    ]


FORMATS = {
    "CityGML.gml": (repeated_citygml, "import sys, lxml.etree; kept = lxml.etree.parse(sys.argv[1])"),
    "CityJSON.json": (repeated_cityjson, "import sys, json; kept = json.load(open(sys.argv[1]))"),
}

if __name__ == "__main__":
    with scratch_workspace() as (workspace, folder):
        rows = [
            step(f"buildings-{name}-{count}", partial(ingest, folder / name, count, *how))
            for name, how in FORMATS.items()
            for count in SIZES
        ]
        print_table("Real LoD2 buildings, repeated: the whole command, with PostgreSQL", rows)
        print_table(
            "Delft: footprints and LiDAR against the published LoD1", step("buildings-delft", partial(delft, workspace))
        )
