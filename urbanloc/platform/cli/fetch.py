from typing import Annotated

import typer

Detector = Annotated[str | None, typer.Option(help="A Hugging Face model in place of the default detector, or `none`.")]
Learned = Annotated[bool, typer.Option("--learned", help="Also download ALIKED and LightGlue.")]


def command(detector: Detector = None, learned: Learned = False) -> None:
    from urbanloc.platform import downloads

    for name in downloads.fetch(detector, learned):
        print(name, flush=True)
