"""Seeded damage to files, for fuzzing the readers. Set URBANLOC_TEST_MUTATIONS for a longer run."""

import os
import re

MUTATIONS = int(os.environ.get("URBANLOC_TEST_MUTATIONS", "10"))
_TOKENS = [
    *b'0 -1 1e308 -1e999 NaN 99999999999999999999 0.0000001 null true [] {} [[]] "" "x" " , ; \xff \0'.split(),
    b"",
]


def mutated(data, random):
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data) + 1)
        if data.isascii() and (words := list(re.finditer(rb'"[^"]{0,24}"|[\w.+-]+', data))) and random.random() < 0.8:
            start, end = random.choice(words).span()
            data = data[:start] + random.choice([*_TOKENS, random.choice(words)[0]]) + data[end:]
        elif random.random() < 0.15:
            data = data[:start] + data[start + random.choice([1, 30, len(data)]) :]
        else:
            start %= 800  # Headers and tags.
            data = data[:start] + random.choice([b"\0\0", b"\xff\xff", random.randbytes(2)]) + data[start + 2 :]
    return data
