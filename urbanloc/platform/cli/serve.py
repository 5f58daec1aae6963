import signal
import sys
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from urbanloc.platform.cli.output import tell
from urbanloc.platform.cli.parameters import taking
from urbanloc.platform.http.options import ServeOptions

_STOPS = (signal.SIGINT, signal.SIGTERM)


@taking(ServeOptions)
def command(**options: Any) -> None:
    from urbanloc.platform.api.workspace import Workspace
    from urbanloc.platform.http.token import api_token

    _stop_on_signals()
    with (
        suppress(KeyboardInterrupt, SystemExit),
        Workspace() as opened,
        opened.serve(**options) as url,
    ):
        _stop_on_signals()  # Starting Ray replaces one handler by its own, which raises SystemExit.
        print(url, flush=True)
        if sys.stderr.isatty():
            tell(f"The map is at {url}/map#token={quote(api_token(opened._session.settings), safe='')}")
        else:
            tell(f"The map is at {url}/map. `urbanloc token` prints its token.")
        while True:
            time.sleep(0.25)  # A signal that reaches another thread is handled only once this one wakes.


def _stop_on_signals() -> None:
    for number in _STOPS:
        signal.signal(number, _stop)


def _stop(*_: object) -> None:
    """A second signal would cut short the stopping, which has its own time limits."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
