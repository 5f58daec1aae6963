"""Prints what an ingest, a build or a localization did, and exits with the code that says how it went."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.common import PARTIAL_SUCCESS
from urbanloc.platform.cli.output import print_records, print_table, printable, tell, tell_some

if TYPE_CHECKING:
    import geopandas as gpd

    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.build.run import BuildReport
    from urbanloc.jobs.refresh import RefreshReport

_DECIMALS = {"lon": 7, "lat": 7, "alt": 2, "heading": 1, "pitch": 1, "roll": 1, "sigma_m": 2, "gps_error_m": 1}
"""The numbers of a localization that fit a terminal. Files and JSON have them all."""
_NOTHING_TO_BUILD = (
    "There is nothing to build. Poses, objects and street need photos with positions; ortho needs an orthophoto, "
    "which overlaps the DSM if there is one; --only lod needs an orthophoto and buildings."
)


def finish_ingest(report: "IngestReport", as_json: bool) -> None:
    _finish(_ingested(report, as_json), as_json)


def finish_build(report: "BuildReport", as_json: bool) -> None:
    _finish(_built(report, as_json), as_json)


def finish_refresh(report: "RefreshReport", as_json: bool) -> None:
    read, built = _ingested(report.read, as_json), _built(report.built, as_json)
    complete = report.read.complete and report.built.complete
    _finish({"complete": complete, "successful": report.successful, "read": read, "built": built}, as_json)


def finish_localize(results: "gpd.GeoDataFrame", as_json: bool, output: Path | None) -> None:
    from urbanloc.jobs.export.frames import with_nones

    refused = results[results.status == "refused"]
    if as_json:
        print(to_json(with_nones(results.drop(columns="geom")).to_dict("records")))
    elif output is None:
        brief = results[["name", "status", "method", *_DECIMALS, "reason"]].round(_DECIMALS)
        print_records(with_nones(brief).to_dict("records"), False, "")
    else:
        tell_some("Refused ", [f"{row.name}: {row.reason}" for row in refused.itertuples()], "yellow")
    tell(f"{len(results) - len(refused)} localized, {len(refused)} refused" + (f". Wrote {output}" if output else ""))
    if results.method.isna().any():  # A photo that could not be read or tried, as against one that was refused.
        raise typer.Exit(PARTIAL_SUCCESS)


def print_plan(report: "BuildReport", as_json: bool) -> None:
    if as_json:
        print(to_json([{"stage": s.stage, "up_to_date": s.up_to_date, "stale": s.stale} for s in report.stages]))
        tell_some("", [finding.message for finding in report.findings], "dim")
        return
    rows = [
        (stage.stage, stage.up_to_date, stage.to_run, "; ".join(f"{why} ({n})" for why, n in stage.stale.items()))
        for stage in report.stages
    ]
    print_table(("stage", "up to date", "stale", "why"), rows)
    for finding in report.findings:
        print(printable(finding.message))
    if any(stage.stale for stage in report.stages[:-1]):
        tell("Building a stale unit may make more of the later stages stale.", "dim")


def _finish(record: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(to_json(record))
    if not record["complete"]:
        raise typer.Exit(PARTIAL_SUCCESS)


def _ingested(report: "IngestReport", quietly: bool) -> dict[str, Any]:
    tell_some("Warning: ", report.warnings, "yellow")
    tell_some("Skipped ", [problem for problem in report.problems if problem not in report.held], "red")
    tell_some("", report.held, "red")
    if not quietly:
        print(", ".join(f"{count} {outcome}" for outcome, count in report.counts.items() if count) or "Nothing to read")
    return {name: getattr(report, name) for name in ("counts", "problems", "warnings", "held", "complete")}


def _built(report: "BuildReport", quietly: bool) -> dict[str, Any]:
    for prefix, is_set_aside in (("Failed: ", False), ("Set aside, until `build --retry-failed`: ", True)):
        failures = [failure for failure in report.failures if failure.is_set_aside == is_set_aside]
        tell_some(prefix, [f"{failure.stage} {failure.unit}: {failure.cause}" for failure in failures], "red")
    stages = [stage for stage in report.stages if stage.up_to_date or stage.stale]
    if not quietly:
        if any(stage.stale for stage in stages):
            rows = [(s.stage, s.built + s.kept, s.up_to_date, s.failed, round(s.seconds, 1)) for s in stages]
            print_table(("stage", "done", "skipped", "failed", "seconds"), rows)
        elif not (report.held and report.findings):
            print(report.held or ("Everything is up to date." if stages else _NOTHING_TO_BUILD))
        for finding in report.findings:
            print(printable(finding.message))
    return {
        "complete": report.complete,
        "held": report.held,
        "stages": list(map(asdict, stages)),
        "planning_seconds": sum(stage.planning_seconds for stage in report.stages),
        "publishing_seconds": report.publishing_seconds,
        "failures": [failure._asdict() for failure in report.failures],
        "findings": [finding.message for finding in report.findings],
    }
