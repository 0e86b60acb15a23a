import pytest

from fastload._platform.shared_memory import Span, new_arena
from support.systems import needs_windows

pytestmark = pytest.mark.skipif(new_arena() is None, reason="needs shared memory")


def bytes_of(mapping, size):
    return Span(mapping.address, size, mapping).array()


def test_a_region_grows_and_keeps_its_bytes_apart_from_the_next():
    arena = new_arena()
    arena.open(0), arena.open(1)
    writer = arena.reserve(0, 5000, 1 << 50)
    writer.populate(0, 5000)
    bytes_of(writer, 5000)[:] = 7
    writer.populate(5000, 3 << 20)
    bytes_of(writer, 3 << 20)[5000:] = 9
    seen = bytes_of(arena.map(0, 3 << 20), 3 << 20)
    assert (seen[:5000] == 7).all() and (seen[5000:] == 9).all()
    assert not bytes_of(arena.map(1, 5000), 5000).any()
    with pytest.raises(MemoryError, match="too large"):
        arena.reserve(0, 1 << 40, 1 << 41)
    arena.erase(0), arena.erase(1)


@needs_windows
def test_a_worker_lets_go_of_the_regions_that_have_ended():
    from fastload._engines.base.workers.slot_writer import SlotWriter

    arena, regions = new_arena(), iter([0, 1, 2, 2])
    for region in range(3):
        arena.open(region)
    writer = SlotWriter(arena, lambda size: next(regions), lambda: None, pinned=False, cores=1)

    def write():
        writer.room(1 << 20)[:] = 1
        writer.begin()
        return list(writer._views)

    assert [write(), write(), write()] == [[0], [0, 1], [0, 1, 2]]
    arena.erase(0), arena.erase(1)
    assert write() == [2]
    arena.erase(2)
