from urbanloc.platform import cli, heap


def main() -> None:
    heap.collect_rarely()
    cli.main()


if __name__ == "__main__":
    main()
