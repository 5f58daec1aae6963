"""The inventory as a city receives it: a GeoPackage, a workbook, a photo of each object, and a page."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from urbanloc.errors import InputError, writing_to
from urbanloc.jobs.export import tables
from urbanloc.jobs.export.drafts import folder_beside, put_in_place
from urbanloc.jobs.export.geopackage import updating
from urbanloc.jobs.export.layers import horizontal
from urbanloc.jobs.export.workbook import new_workbook
from urbanloc.jobs.inventory.report import page, photos, styles
from urbanloc.jobs.inventory.report.layers import PHOTO_FOLDER, open_layers
from urbanloc.jobs.session import Session
from urbanloc.storage.regions import RegionRecord

GEOPACKAGE, WORKBOOK, PAGE = "inventory.gpkg", "inventory.xlsx", "report.html"


@dataclass
class Report:
    rows: dict[str, int]
    """By layer."""
    photos: int
    problems: list[str] = field(default_factory=list)
    """Why photos are missing."""


def write_report(session: Session, region: RegionRecord, folder: Path, crs: str | None, since: date | None) -> Report:
    """Every file shows the map at one moment, and an earlier report stays whole until all of them are written."""
    if region.crs is None:
        raise InputError(f"The region {region.name} is empty. Ingest photos and build it first.")
    target = horizontal(region, crs) or region.frame.crs
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with folder_beside(folder / PAGE) as draft, open_layers(session.stores.db, region, since) as (snapshot, layers):
        written, problems = photos.write_photos(session, region, snapshot, draft / PHOTO_FOLDER)
        facts = page.gather(session.stores.db.url, snapshot, region, target, since)
        with new_workbook(draft / WORKBOOK) as book:
            book.add("summary", *page.summary_table(facts))
            for layer in layers:
                if layer.name not in ("coverage", "streets"):
                    book.add(layer.name, *photos.linked(*tables.as_rows(layer, target), written))
        (draft / PAGE).write_text(page.render(facts, written), encoding="utf-8")
        with updating(folder / GEOPACKAGE, draft / GEOPACKAGE):
            rows = {layer.name: tables.export_geopackage(layer, draft / GEOPACKAGE, target) for layer in layers}
            styles.store(draft / GEOPACKAGE, list(rows), sorted(facts["colours"].items()))
        for name in (PHOTO_FOLDER, WORKBOOK, PAGE):
            put_in_place(draft / name, folder / name)
        photos.remove_others(folder / PHOTO_FOLDER, written)
    return Report(rows, len(written), problems)
