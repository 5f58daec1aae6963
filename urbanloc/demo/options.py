from urbanloc.options import Options


class DemoOptions(Options):
    full: bool = False
    """A larger town, with every camera, product and localizer."""
    seed: int = 0
    """Another seed is another town."""
    size: int | tuple[int, int] | None = None
    """Crossings each way; about 60 photos for each crossing."""
