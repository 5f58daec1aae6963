import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from urbanloc.demo.options import DemoOptions
from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.common import PARTIAL_SUCCESS, AsJson, workspace
from urbanloc.platform.cli.output import print_table, printable, progress_bars, tell, tell_some
from urbanloc.platform.cli.parameters import taking

if TYPE_CHECKING:
    from urbanloc.demo.run import Demo
    from urbanloc.demo.score import PoseScore

Files = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Write the town's files into this folder, and do not map them.")
]
_QUERY = (
    "select class, count(*), round(avg(sigma_m)::numeric, 2) as sigma_m "
    "from objects where region = '{}' group by 1 order by 2 desc, 1"
)


@taking(DemoOptions)
def command(files: Files = None, as_json: AsJson = False, **options: Any) -> None:
    from urbanloc.demo.run import run_demo, write_town

    if files:
        with progress_bars() as progress:
            write_town(files, progress=progress, **options)
        print(to_json({"folder": files.resolve()}) if as_json else printable(f"Wrote the town to {files}"))
        tell(f"Next: urbanloc ingest photos town {shlex.quote(str(files / 'photos'))}", "dim")
        return
    with workspace() as opened:
        done = run_demo(opened, progress=opened._session.progress, **options)
        query = _QUERY.format(done.region.name)
        with opened.stream(query) as answer:
            columns, rows = answer.columns, [(name, count, float(sigma)) for name, count, sigma in answer.rows]
    faults = [f"{failure.stage} {failure.unit}: {failure.cause}" for failure in done.build.failures]
    tell_some("Failed: ", faults + [finding.message for finding in done.build.findings if finding.is_problem], "red")
    if as_json:
        names = ("cameras", "objects", "georeferenced_objects", "register")
        scores = {name: asdict(getattr(done, name)) for name in names}
        scores["localized"] = {method: asdict(score) for method, score in done.localized.items()}
        print(to_json({"region": done.region.name, "folder": done.folder, "picture": done.picture} | scores))
    else:
        print_table(("score", "against the truth"), _scores(done))
        print(f'\n$ urbanloc sql "{query}"')
        print_table(columns, rows)
        print(printable(f"\nPicture of the map  {done.picture}\nFiles and truth     {done.folder}"))
        print(f"To remove the map   urbanloc region remove {shlex.quote(done.region.name)}")
    if not done.build.complete:
        raise typer.Exit(PARTIAL_SUCCESS)


def _scores(done: "Demo") -> list[tuple[str, str]]:
    from urbanloc.demo.run import WITHIN_M

    cameras, objects, register = done.cameras, done.objects, done.register
    present, on_ground = objects.hits + objects.missed, done.georeferenced_objects.median_m
    return [
        ("photos posed", f"{cameras.posed} of {cameras.total}"),
        ("camera error", f"{cameras.median_m:.2f} m, from GPS fixes that were {done.gps_median_m:.2f} m off"),
        ("trajectory error", f"{cameras.fitted_rmse_m:.2f} m after a similarity fit"),
        ("tilt", f"{cameras.tilt_deg:.2f} degrees"),
        ("objects found", f"{objects.hits} of {present} within {WITHIN_M:g} m, and {objects.false} false"),
        ("object error", f"{objects.median_m:.2f} m relative to the cameras, {on_ground:.2f} m as georeferenced"),
        ("register faults found", f"{register.found} of {register.planted}, and {register.other} other disagreements"),
        *((f"localized by {method}", _poses(score)) for method, score in done.localized.items()),
    ]


def _poses(score: "PoseScore") -> str:
    counts = f"{score.right} of {score.total} within 2 m and 2 degrees, and {score.total - score.localized} refused"
    return counts + f"; median {score.median_m:.2f} m, {score.median_deg:.2f} degrees" * bool(score.localized)
