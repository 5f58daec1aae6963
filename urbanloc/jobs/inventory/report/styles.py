"""QGIS styles, stored in the GeoPackage's table `layer_styles`, where QGIS finds each layer's default."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyogrio

from urbanloc.jobs.inventory.report.templates import TEMPLATES

TABLE = "layer_styles"
GREEN, AMBER, RED, BLUE, GREY = "#1a9850", "#f29e02", "#d73027", "#2c7bb6", "#8c8c8c"
STATUS_COLOURS = {
    "matched": GREEN,
    **dict.fromkeys(("uncertain", "displaced", "other_class", "not_seen_again"), AMBER),
    "missing": RED,
    "unregistered": BLUE,
    **dict.fromkeys(("unverified", "not_looked_at"), GREY),
}
CHANGE_COLOURS = {"appeared": GREEN, "moved": AMBER, "gone": RED, "found": BLUE, "withdrawn": GREY, "merged": GREY}


def store(path: Path, layers: Sequence[str], class_colours: Sequence[tuple[str, str]]) -> None:
    """A layer that has a style already, such as one that a user has saved, keeps it."""
    styles = {
        "objects": {"column": "class", "categories": class_colours, "shape": "circle", "has_photo": True},
        "asset_matches": {"column": "status", "categories": STATUS_COLOURS.items(), "shape": "square"},
        "object_changes": {"column": "change", "categories": CHANGE_COLOURS.items(), "shape": "diamond"},
        "coverage": {"kind": "fill", "colour": "44,123,182,45"},
        "streets": {"kind": "line", "colour": GREY, "label": "name"},
    }
    with closing(sqlite3.connect(path)) as database:
        exists = database.execute("select 1 from gpkg_contents where table_name = ?", [TABLE]).fetchone()
        styled = {name for (name,) in database.execute(f"select f_table_name from {TABLE}")} if exists else set()
    template = TEMPLATES.get_template("style.qml")
    rows = [
        {"f_table_catalog": "", "f_table_schema": "", "f_table_name": layer, "f_geometry_column": "geom"}
        | {"styleName": layer, "styleQML": template.render(styles.get(layer, {"shape": "triangle"})), "styleSLD": ""}
        | {"useAsDefault": True, "description": "", "owner": "", "ui": "", "update_time": pd.Timestamp.now("UTC")}
        for layer in layers
        if layer not in styled
    ]
    if rows:
        pyogrio.write_dataframe(pd.DataFrame(rows), path, TABLE, append=bool(exists), layer_options={"FID": "id"})
