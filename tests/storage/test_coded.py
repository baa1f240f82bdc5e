import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gaborflow_storage.coded import Coded

ITEMS = st.lists(st.sampled_from(["Ada", "ada", "Bob", "", None]), max_size=12)


def assert_holds(column, items):
    assert (list(column), column.values) == (items, list(dict.fromkeys(items)))
    assert column.counts.tolist() == [items.count(value) for value in column.values]


@given(st.lists(ITEMS, min_size=1, max_size=4), st.randoms())
def test_a_coded_column_behaves_as_its_list_and_keeps_its_values_in_order_of_appearance(parts, random):
    items, column = [item for part in parts for item in part], Coded.joined([Coded.of(part) for part in parts])
    assert_holds(column, items)
    index = random.sample(range(len(items)), len(items) // 2)
    assert_holds(column.select(np.array(index, int)), [items[n] for n in index])
    assert_holds(column.map(lambda item: item and item.lower()), [item and item.lower() for item in items])
    assert column.where(bool).tolist() == [bool(item) for item in items]
