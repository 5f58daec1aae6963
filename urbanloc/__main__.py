import os

from urbanloc.jobs import heap
from urbanloc.platform import cli


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package.
    heap.collect_rarely()
    cli.main()


if __name__ == "__main__":
    main()
