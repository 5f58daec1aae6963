from urbanloc.options import Options


class DemoOptions(Options):
    full: bool = False
    """A larger town, with every camera, product and localizer."""
    seed: int = 0
    """Each seed gives a different town."""
    size: int | tuple[int, int] | None = None
    """The number of crossings along each side. Each has about 60 photos."""
