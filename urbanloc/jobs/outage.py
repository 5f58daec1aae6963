import logging
import re
import time

from urbanloc.errors import SetupError, UnavailableError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
PAUSE_SECONDS = 2


class Outage:
    """Lets work wait for a database or a store that has stopped answering, but not for ever."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._warned: dict[str, float] = {}

    def endure(self, error: UnavailableError) -> None:
        now = time.monotonic()
        self._began = self._began or now
        if now - self._began >= PATIENCE_SECONDS:
            raise SetupError(f"{error} Gave up after {PATIENCE_SECONDS} s. What was done is kept.") from error
        cause = re.split("[:(]", str(error))[0]  # Each is logged once a minute, whatever details follow it.
        if now - self._warned.get(cause, -float("inf")) > 60:
            log.warning("%s Trying again for up to %d s.", error, PATIENCE_SECONDS - (now - self._began))
            self._warned[cause] = now

    def end(self) -> None:
        self._began = None
