from urbanloc.jobs import heap
from urbanloc.platform import cli


def main() -> None:
    heap.collect_rarely()
    cli.main()


if __name__ == "__main__":
    main()
