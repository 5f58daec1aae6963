"""The words in which open-vocabulary models are asked for street objects, and for what is mistaken for them."""

PHRASES = {
    "traffic sign": ("traffic sign", "street sign", "street name sign"),
    "street light": ("street light", "street lamp"),
    "manhole cover": ("manhole cover", "manhole"),
    "storm drain": ("storm drain", "drain grate"),
}
"""A detector is asked for a label in these words, or else in its own."""

DISTRACTORS = (
    *("car", "person", "bicycle", "wheel", "license plate", "tail light"),
    *("building", "window", "door", "antenna", "drainpipe", "chimney", "tree", "bush", "shadow"),
)
"""They are asked for as well, so that a detector has a better name for them than one of ours."""

_ON_THE_GROUND = (
    *("a shadow on the road", "a crack in the road", "a patch of asphalt on the road", "an empty road"),
    *("a road marking", "a kerb", "cobblestones", "a puddle", "leaves on the road", "grass"),
)
_STANDING = (
    *("a car", "a wheel", "a bicycle", "a person", "a bush", "a tree", "a flower pot", "a fence", "a wall", "a door"),
    *("a doorstep", "an electrical cabinet", "a drainpipe", "a shadow on the road", "a kerb", "a signpost"),
)
_RAISED = (
    *("a car", "a tail light", "a tree", "a bush", "a window", "a door", "a building", "a wall", "a roof"),
    *("a balcony", "a chimney", "an antenna", "a drainpipe", "a street", "the sky"),
)
_FRONTS, _BACKS = ("a traffic sign", "a street name sign", "a parking sign"), ("the back of a road sign",)
SIGN_BACK = "the back of a sign"
"""It is scored like a class, against a sign's front."""

CAPTIONS = {
    "traffic_sign": ((*_FRONTS, *_BACKS), _RAISED),
    SIGN_BACK: (_BACKS, _FRONTS),
    "traffic_light": (("a traffic light",), _RAISED),
    "advertisement": (("a billboard", "an advertising poster"), _RAISED),
    "street_light": (
        ("a street light", "a lamp post"),
        (*_RAISED, "a traffic sign", *_BACKS, "a traffic light"),
    ),
    "pole": (("a utility pole", "a lamp post", "a signpost"), _RAISED),
    "bench": (("a bench",), _STANDING),
    "trash_can": (("a trash can",), _STANDING),
    "fire_hydrant": (("a fire hydrant",), _STANDING),
    "bollard": (("a bollard",), _STANDING),
    "manhole": (
        ("a manhole cover on the road", "a round manhole cover", "a round drain cover on the road"),
        _ON_THE_GROUND,
    ),
    "catch_basin": (("a rectangular storm drain on the road", "a square drain grate by the kerb"), _ON_THE_GROUND),
}
"""For the verifier: what each class is called, and what else may be at the height where fusion has placed it."""


def captions_for(name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the captions of a class and those of its distractors. A user's own class may be at any height."""
    own = "a " + name.replace("_", " ")
    anywhere = dict.fromkeys(_ON_THE_GROUND + _STANDING + _RAISED)
    return CAPTIONS.get(name) or ((own,), tuple(each for each in anywhere if own.split()[-1] not in each.split()))
