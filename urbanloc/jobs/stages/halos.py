"""How far beyond its tile each stage looks, in metres. Plans and stages both read these."""

PAIR_M = 30.0  # The farthest apart that two photos are matched.
MATCH_M = 2 * PAIR_M
RECONSTRUCT_M = 32.0  # Just over `PAIR_M`, so that every partner of a tile's own photos is there.
WALLS_M = RECONSTRUCT_M + 30.0  # The walls that those photos see well.
ALIGN_M = 64.0  # In whole tiles. The fixes of a smaller area are too few, and poses would follow their noise.
OBJECTS_M = 80.0
CANDIDATES_M = 4.0
"""How far outside its tile a candidate may stand, so that an object on an edge is lost by neither side."""

AS_PARAMETERS = {
    "match_halo": MATCH_M,
    "reconstruct_halo": RECONSTRUCT_M,
    "walls_halo": WALLS_M,
    "align_halo": ALIGN_M,
    "objects_halo": OBJECTS_M,
}
