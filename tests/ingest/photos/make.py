"""Small photos with chosen tags."""

import io
import itertools

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

DJI = "http://www.dji.com/drone-dji/1.0/"
GPANO = "http://ns.google.com/photos/1.0/panorama/"
_seeds = itertools.count()


def photo(at=(11.5, 48.1), time=None, gps=None, tags=None, exif=None, xmp=b"", image=None, size=(80, 60), kind="JPEG"):
    """The bytes of a photo, unlike any other. `tags` go in the main directory and `exif` in the camera's."""
    written = Image.Exif()
    written.update(tags or {})
    if camera := ({Base.DateTimeOriginal: time} if time else {}) | (exif or {}):
        written[IFD.Exif] = camera
    if position := (_position(*at) if at else {}) | (gps or {}):
        written[IFD.GPSInfo] = position
    if image is None:
        image = Image.fromarray(np.random.default_rng(next(_seeds)).integers(0, 255, (*size[::-1], 3), np.uint8))
    data = io.BytesIO()
    image.save(data, kind, exif=written.tobytes(), xmp=xmp, quality=95)
    return data.getvalue()


def save(path, **arguments):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(photo(**arguments))
    return path


def street(folder, count, lon=11.5, lat=48.1):
    """Photos 7 m and one second apart."""
    for index in range(count):
        save(folder / f"{index:02}.jpg", at=(lon + index * 1e-4, lat), time=f"2024:05:01 10:00:{index:02}")
    return folder


def packet(namespace, as_elements=False, **values):
    attributes = "" if as_elements else " ".join(f'v:{name}="{value}"' for name, value in values.items())
    elements = "".join(f"<v:{name}>{value}</v:{name}>" for name, value in values.items()) if as_elements else ""
    return (
        '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:v="{namespace}" {attributes}>{elements}</rdf:Description>'
        '</rdf:RDF></x:xmpmeta>   <?xpacket end="w"?>\0'
    ).encode()


def cameras(region):
    return region.layer("cameras").set_index("name").sort_index()


def _position(lon, lat):
    def exact(degrees):
        minutes, seconds = divmod(round(abs(degrees) * 3600, 5), 60)
        return *divmod(minutes, 60), round(seconds, 5)

    return {
        GPS.GPSLongitudeRef: "W" if lon < 0 else "E",
        GPS.GPSLongitude: exact(lon),
        GPS.GPSLatitudeRef: "S" if lat < 0 else "N",
        GPS.GPSLatitude: exact(lat),
    }
