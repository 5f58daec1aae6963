"""Prints what an ingest or a build did, and exits with the code that says how it went."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from urbanloc.platform.cli.app import PARTIAL_SUCCESS
from urbanloc.platform.cli.output import print_table, printable, tell, tell_some, to_json

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.platform.build import BuildReport


def finish_ingest(report: "IngestReport", as_json: bool) -> None:
    tell_some("Warning: ", report.warnings, "yellow")
    tell_some("Skipped ", report.problems, "red")
    if as_json:
        print(to_json(vars(report) | {"complete": report.complete}))
    else:
        print(", ".join(f"{count} {outcome}" for outcome, count in report.counts.items() if count) or "Nothing to read")
    if not report.complete:
        raise typer.Exit(PARTIAL_SUCCESS)


def print_plan(report: "BuildReport", as_json: bool) -> None:
    if as_json:
        print(to_json([{"stage": s.stage, "up_to_date": s.up_to_date, "stale": s.stale} for s in report.stages]))
        return
    rows = [
        (stage.stage, stage.up_to_date, stage.to_run, "; ".join(f"{why} ({n})" for why, n in stage.stale.items()))
        for stage in report.stages
    ]
    print_table(("stage", "up to date", "stale", "why"), rows)
    if any(stage.stale for stage in report.stages[:-1]):
        tell("Building a stale unit may make more of the later stages stale.", "dim")


def finish_build(report: "BuildReport", as_json: bool) -> None:
    tell_some("Failed: ", [f"{failure.stage} {failure.unit}: {failure.cause}" for failure in report.failures], "red")
    stages = [stage for stage in report.stages if stage.up_to_date or stage.stale]
    if as_json:
        failures, notes = [failure._asdict() for failure in report.failures], [f.message for f in report.findings]
        print(
            to_json(
                {
                    "complete": report.complete,
                    "stages": list(map(asdict, stages)),
                    "failures": failures,
                    "findings": notes,
                }
            )
        )
    else:
        if any(stage.stale for stage in stages):
            rows = [(s.stage, s.built + s.kept, s.up_to_date, s.failed, round(s.seconds, 1)) for s in stages]
            print_table(("stage", "done", "skipped", "failed", "seconds"), rows)
        else:
            print("Everything is up to date." if stages else "There is nothing to build.")
        for finding in report.findings:
            print(printable(finding.message))
    if not report.complete:
        raise typer.Exit(PARTIAL_SUCCESS)
