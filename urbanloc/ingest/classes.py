"""urbanloc's classes of street object, and other people's names for them."""

import re

_SYNONYMS = {
    "traffic_sign": "sign stop_sign street_sign road_sign trafficsign",
    "traffic_light": "traffic_signal trafficlight",
    "street_light": "streetlight street_lamp streetlamp lamp lamp_post lamppost",
    "pole": "utility_pole",
    "bench": "",
    "trash_can": "trashcan bin litter_bin waste_basket garbage_can",
    "manhole": "manhole_cover",
    "catch_basin": "drain storm_drain gully",
    "advertisement": "billboard",
}
CLASSES = tuple(_SYNONYMS)
_BY_NAME = {name: known for known, synonyms in _SYNONYMS.items() for name in (known, *synonyms.split())}

# General-purpose detectors also find these, and none of them belongs on a map.
_VEHICLES = {"bicycle", "car", "motorcycle", "bus", "train", "truck", "boat", "airplane", "skateboard"}
TRANSIENT = _VEHICLES | {"person", "rider", "bird", "cat", "dog", "horse", "backpack", "umbrella", "handbag"}


def class_of(label: str) -> str:
    """Our class for a label. An unknown label becomes a class of its own."""
    name = re.sub(r"[\W_]+", "_", label.casefold()).strip("_")
    return _BY_NAME.get(name) or _BY_NAME.get(name.removesuffix("s"), name)
