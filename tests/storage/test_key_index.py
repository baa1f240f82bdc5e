from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gaborflow_storage import key_index
from gaborflow_storage.key_index import ABSENT, KeyIndex

KEYS = st.lists(st.sampled_from([b"", b"a", b"\0a", b"a" * 16, b"a" * 15 + b"b", b"b" + b"a" * 15, b"\xff" * 16]))


def colliding(keys):
    return np.strings.startswith(keys, b"a").astype(np.uint64)


@given(KEYS, KEYS, st.sampled_from([key_index._hashes, colliding]))
def test_a_key_is_found_at_its_last_position_even_where_hashes_collide(keys, asked, hashes):
    last = {key: position for position, key in enumerate(keys)}
    with patch.multiple(key_index, _hashes=hashes, AT_ONCE=3):
        index = KeyIndex(np.array(keys, "S16"))
        assert index.find(np.array(asked, "S16")).tolist() == [last.get(key, ABSENT) for key in asked]
        assert index.last.tolist() == [last[key] for key in keys]
        assert np.flatnonzero(index.distinct).tolist() == sorted(last.values())
