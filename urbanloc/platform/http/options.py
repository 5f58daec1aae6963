import pydantic

from urbanloc.options import Options


class ServeOptions(Options):
    port: int = pydantic.Field(8000, ge=0, le=65535)
    """0 picks a free one."""
    host: str = "127.0.0.1"
    """0.0.0.0 serves other machines too."""
    replicas: pydantic.PositiveInt | None = None
    """Photos localized at once. By default, to suit the cluster."""
    gpus: float | None = pydantic.Field(None, ge=0, le=1)
    """Each replica's share of a GPU. By default 0.25, if there are any."""
    jobs: pydantic.NonNegativeInt = 1
    """Jobs run at once. 0 leaves jobs and schedules to others."""
