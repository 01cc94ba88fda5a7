from hypothesis import given
from hypothesis import strategies as st

from servinglab.memory.kv import users_that_fit
from support import part

simulation = part("paged_attention", "simulation")
contiguous, paged = simulation.contiguous, simulation.paged

lengths = st.lists(st.integers(1, 512), max_size=30)
block_sizes = st.sampled_from([8, 16, 32, 128])


@given(lengths, block_sizes)
def test_no_block_is_shared_and_only_the_last_has_room(wanted, size):
    layout = paged(wanted, 2048, size)
    taken = [block for table in layout.tables for block in table]
    assert len(set(taken)) == len(taken)
    assert all(block < 2048 // size for block in taken)
    for length, table in zip(layout.lengths, layout.tables, strict=True):
        assert 0 <= len(table) * size - length < size


@given(lengths, block_sizes)
def test_paging_admits_at_least_as_many(wanted, size):
    assert len(paged(wanted, 2048, size).tables) >= len(contiguous(wanted, 2048, 512).tables)


def test_waste_is_the_empty_share_of_what_is_reserved():
    assert paged([40, 8], 2048, 32).waste == 0.5
    assert contiguous([100, 28], 2048, 256).waste == 0.75


def test_no_user_fits_beside_weights_that_do_not():
    assert users_that_fit(100, 40, 2, 7) == 4
    assert users_that_fit(100, 140, 2, 7) == 0
