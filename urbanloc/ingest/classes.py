"""urbanloc's classes of street object, and other people's names for them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

_SYNONYMS = {
    "traffic_sign": "sign stop_sign street_sign road_sign trafficsign signboard traffic_sign_front traffic_sign_back",
    "traffic_light": "traffic_signal trafficlight",
    "street_light": "streetlight street_lamp streetlamp lamp lamp_post lamppost light_pole lighting_column",
    "pole": "utility_pole",
    "bench": "",
    "trash_can": "trashcan bin litter_bin waste_basket garbage_can ashcan waste_container",
    "manhole": "manhole_cover",
    "catch_basin": "drain storm_drain gully",
    "advertisement": "billboard",
    "fire_hydrant": "hydrant fireplug",
    "bollard": "",
}
MINOR_CLASSES = ("fire_hydrant", "bollard")
"""By default a model looks for these too, but runs on no photo for their sake alone. Few sources label them."""
CLASSES = tuple(name for name in _SYNONYMS if name not in MINOR_CLASSES)
_BY_NAME = {name: known for known, synonyms in _SYNONYMS.items() for name in (known, *synonyms.split())}
_PROMPTS = {
    "pole": "utility pole",
    "manhole": "manhole cover",
    "catch_basin": "storm drain",
    "advertisement": "billboard",
}
NARROW_LABELS = {"stop sign", "street sign"}
"""A model that knows only these does not see their whole class. COCO lists the second, but has no examples of it."""

# General-purpose detectors also find these, and none of them belongs on a map.
_VEHICLES = {"bicycle", "car", "motorcycle", "bus", "train", "truck", "boat", "airplane", "skateboard"}
TRANSIENT = _VEHICLES | {"person", "rider", "bird", "cat", "dog", "horse", "backpack", "umbrella", "handbag"}


_MAPILLARY = {
    "traffic_sign": r"(regulatory|warning|information|complementary|general|object--traffic-sign)--.+",
    "traffic_light": r"object--traffic-light(--.+)?",
    "pole": r"object--support--(utility-)?pole",
    "advertisement": r"object--(sign--advertisement|billboard)",
}
_MAPILLARY |= {
    name: "object--" + name.replace("_", "-")
    for name in (
        *("street_light", "bench", "trash_can", "manhole", "catch_basin", "fire_hydrant", "junction_box", "bike_rack"),
        *("mailbox", "phone_booth", "cctv_camera", "parking_meter", "water_valve"),
    )
}
MAPILLARY_CLASSES = tuple(_MAPILLARY)
STREET_CLASSES = (*MAPILLARY_CLASSES, "bollard")
"""Ours, and the other fixed furniture that Mapillary's detections and general-purpose models name."""


@cache
def mapillary_class(value: str) -> str | None:
    """None for what is not street furniture: sky, buildings, vehicles, markings."""
    return next((name for name, pattern in _MAPILLARY.items() if re.fullmatch(pattern, value)), None)


def class_of(label: str) -> str:
    """Our class for a label. An unknown label becomes a class of its own."""
    label = unicodedata.normalize("NFC", label)
    name, first = (re.sub(r"[\W_]+", "_", text.casefold()).strip("_") for text in (label, label.partition(",")[0]))
    spellings = (name, name.removesuffix("s"), first)
    return mapillary_class(label) or next((_BY_NAME[each] for each in spellings if each in _BY_NAME), name)


def prompts_for(classes: Iterable[str]) -> list[str]:
    """What to ask an open-vocabulary model for. `class_of` gives each one's class back."""
    return [_PROMPTS.get(name, name.replace("_", " ")) for name in classes]
