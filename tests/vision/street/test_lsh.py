import numpy as np

from urbanloc.vision.features import quantized
from urbanloc.vision.street.lsh import Words
from urbanloc.vision.street.vectors import unit


def test_like_descriptors_sort_side_by_side_and_have_like_codes():
    random = np.random.default_rng(0)
    clean = random.exponential(size=(5000, 128))
    noisy = clean + random.normal(0, 0.2, clean.shape)
    mapped, asked = (Words.of(quantized(unit(each))) for each in (clean, noisy))
    in_order = np.sort(mapped.words)
    rows_apart = np.abs(np.searchsorted(in_order, asked.words) - np.searchsorted(in_order, mapped.words))
    assert (rows_apart <= 4).mean() > 0.4  # Chance gives 0.002.
    assert np.bitwise_count(mapped.codes ^ asked.codes).sum(axis=1).max() < 25
    assert 60 < np.bitwise_count(mapped.codes[1:] ^ asked.codes[:-1]).sum(axis=1).mean() < 68


def test_words_are_those_that_built_maps_hold():
    """Whatever changes them must raise the version of the stage `instances`."""
    words, codes = Words.of(np.int8([np.arange(128) ** 2 % 61]))
    assert (words.tolist(), codes.tobytes().hex()) == ([31585597775287], "e8dc7ac0085766578bfe843cbab7f16a")
