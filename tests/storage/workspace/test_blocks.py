import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gaborflow.errors import DamageError
from gaborflow_storage.workspace.stores.blocks import keep_in


@given(arrays.arrays(st.sampled_from(["f4", "f8", "u1"]), arrays.array_shapes(max_side=9)), st.booleans(), st.data())
def test_a_kept_array_gives_any_rows_in_any_order(tmp_path_factory, array, transposed, data):
    array = array.T if transposed else array
    block = keep_in(str(tmp_path_factory.mktemp("scratch")), array)
    numbers = np.array(data.draw(st.lists(st.integers(0, len(array) - 1))), data.draw(st.sampled_from(["i4", "i8"])))
    for index in (numbers, data.draw(st.slices(len(array)))):
        np.testing.assert_array_equal(block.load(index), array[index], strict=True)


def test_a_file_that_is_cut_short_gives_an_error_and_no_rows(tmp_path):
    block = keep_in(str(tmp_path), np.ones((4, 8)))
    os.truncate(block.path, os.path.getsize(block.path) - 1)
    with pytest.raises(DamageError, match="cut short"):
        block.load(np.array([0, 3]))
