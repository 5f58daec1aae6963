"""Text in formats that do not state their encoding."""

import math

import charset_normalizer


def decoded(data: bytes, legacy: str = "cp1252") -> charset_normalizer.CharsetMatch | None:
    """As UTF-16 if it is marked so, as UTF-8 if that is valid, or in the `legacy` encoding."""
    # With a sample to judge by, the library takes some valid UTF-8 for the legacy encoding.
    return charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", legacy], steps=1, chunk_size=1, threshold=math.inf
    ).best()
