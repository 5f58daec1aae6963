from urbanloc.platform.cli import main

main()
