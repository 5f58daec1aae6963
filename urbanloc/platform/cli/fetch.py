from typing import Annotated

import typer


def command(
    detector: Annotated[
        str | None, typer.Option(help="A Hugging Face model in place of the default detector, or `none`.")
    ] = None,
    learned: Annotated[bool, typer.Option("--learned", help="Also ALIKED and LightGlue.")] = False,
) -> None:
    from urbanloc.platform import downloads

    for name in downloads.fetch(detector, learned):
        print(name, flush=True)
