"""What lets a reader work in flat memory behaves as its plain counterpart does."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from urbanloc.errors import InputError
from urbanloc.ingest import disk_maps
from urbanloc.ingest.formats import json_file
from urbanloc.ingest.stored import Stored

TEXT = st.text(st.sampled_from('a"\\\n[]{},: é\0\udc80\U0001f6a6'), max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=6,
)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.tuples(TEXT, st.integers()), max_size=12))
def test_maps_on_disk_are_sorted_dicts(pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_maps, "PAGE", 2)
        single, lists = disk_maps.DiskDict(pairs), disk_maps.DiskLists()
        for key, value in pairs:
            lists.add(key, value)
        assert list(single.items()) == sorted(dict(pairs).items()) and len(single) == len(dict(pairs))
        assert list(lists.items()) == [(key, [v for k, v in pairs if k == key]) for key in single]


@settings(max_examples=40, deadline=None)
@given(
    st.dictionaries(TEXT, st.lists(VALUES, max_size=3) | VALUES, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([None, 1]),
)
def test_arrays_are_streamed_as_json_reads_them_and_a_cut_file_is_refused(tmp_path_factory, document, encoding, indent):
    def read(text):
        (path := tmp_path_factory.getbasetemp() / "streamed.json").write_text(text, encoding)
        return {name: [value for value, _ in items] for name, items in json_file.stream_arrays(Stored.at(path))}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_file, "BLOCK_CHARACTERS", 3)
        text = json.dumps(document, indent=indent)
        assert json.dumps(read(text)) == json.dumps({k: v for k, v in document.items() if isinstance(v, list)})
        for broken in (text[: len(text) // 2], text[:-1], text + text):
            with pytest.raises(InputError, match="not valid JSON"):
                read(broken)
