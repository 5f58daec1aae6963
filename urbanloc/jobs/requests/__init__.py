"""One model for each operation. It declares the options, once, for the command line, Python, jobs and HTTP.

A request imports what does the work inside `run`, so that `--help` and a submission load none of it.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from urbanloc.options import IS_LOCATION, Options

if TYPE_CHECKING:
    from urbanloc.jobs.session import Session


class Request(Options):
    positional: ClassVar[tuple[str, ...]] = ()
    """The fields that Python takes by position. `paths` takes any number of them."""
    not_in_jobs: ClassVar[tuple[str, ...]] = ()
    """The fields that are about the caller's own disk, which a runner may not see."""

    region: str
    """The region's name."""

    @abstractmethod
    def run(self, session: "Session") -> Any: ...

    @property
    def locations(self) -> list[str]:
        """Every path and address that it reads."""
        values = self._location_fields().values()
        return [location for value in values for location in ([value] if isinstance(value, str) else value)]

    def with_locations(self, change: Callable[[str], str]) -> Self:
        fields = self._location_fields().items()
        update = {name: change(v) if isinstance(v, str) else tuple(map(change, v)) for name, v in fields}
        return self.model_copy(update=update)

    def _location_fields(self) -> dict[str, str | tuple[str, ...]]:
        fields = type(self).model_fields
        return {name: value for name, value in self if value is not None and IS_LOCATION in fields[name].metadata}
