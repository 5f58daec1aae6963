"""A base map of the user's choice, which is the one other host that the web map may reach."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from urbanloc.platform.http.security import HEADERS


@dataclass(frozen=True)
class BaseMap:
    tiles: str
    credit: str | None

    def page_headers(self) -> dict[str, str]:
        """Public tile servers refuse a browser that does not say which site it is on."""
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(self.tiles))
        policy = HEADERS["Content-Security-Policy"].replace("img-src 'self'", f"img-src 'self' {origin}")
        return {"Content-Security-Policy": f"{policy}; connect-src 'self' {origin}", "Referrer-Policy": "strict-origin"}
