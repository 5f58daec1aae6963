"""Reads XMP packets, which devices and tools often write as XML that no parser accepts."""

import html
import re

_VENDORS = {
    "drone-dji": "dji",
    "dji": "dji",
    "autel": "dji",  # Autel uses DJI's names.
    "parrot": "parrot",
    "skydio": "skydio",
    "pix4d": "pix4d",
    "sensefly.com/camera": "pix4d",
    "photos/1.0/panorama": "gpano",
    "ns.adobe.com/exif": "exif",
    "cipa.jp/exif": "exif",
    "ns.adobe.com/tiff": "exif",
    "ns.adobe.com/photoshop": "photoshop",
}
"""By a part of the namespace's URI or prefix, since makers change their URIs."""
_USUAL_PREFIXES = {"drone-dji": "dji", "drone": "dji", "drone-parrot": "parrot", "drone-skydio": "skydio"}
_USUAL_PREFIXES |= {"camera": "pix4d", "gpano": "gpano", "exif": "exif", "exifex": "exif", "tiff": "exif"}
_MAX_DEPTH = 8  # No maker nests its structures deeper.

_ELEMENT = re.compile(r"<(/?)([\w.-]+):([\w.-]++)([^<>]*+)>?([^<]*)")
_ATTRIBUTE = re.compile(r"""(?<![\w.-])([\w.-]++):([\w.-]++)\s*=\s*(?:"([^"]*)"|'([^']*)')""")


def read_xmp(packet: bytes | str) -> dict[str, str]:
    """Returns values by `vendor:Name`, or `vendor:Structure/Name`, whether they come as attributes or as elements.

    A prefix that is not declared has its usual meaning. Of repeated values, the first counts.
    """
    text = (packet if isinstance(packet, str) else packet.decode(errors="replace")).replace("\0", "")
    vendors, found = dict(_USUAL_PREFIXES), dict[str, str]()
    parents: list[str] = []

    def add(prefix: str, path: list[str], value: str) -> None:
        if (vendor := vendors.get(prefix.lower())) and value.strip():
            found.setdefault(f"{vendor}:{'/'.join(path)}", html.unescape(value).strip())

    for is_end, prefix, name, inside, content in _ELEMENT.findall(text):
        if is_end:
            del parents[parents.index(name) if name in parents else len(parents) :]
            continue
        attributes = [(owner, key, double or single) for owner, key, double, single in _ATTRIBUTE.findall(inside)]
        for owner, key, uri in attributes:
            if owner == "xmlns":
                named = (vendor for part, vendor in _VENDORS.items() if part in f"{uri} {key}".lower())
                vendors[key.lower()] = next(named, "")
        path = [*parents, name][:_MAX_DEPTH] if vendors.get(prefix.lower()) else parents
        for owner, key, value in attributes:
            add(owner, [*path, key], value)
        if not inside.endswith("/"):
            add(prefix, path, content)
            parents = path
    return found
