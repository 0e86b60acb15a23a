import pytest

from fastload._storage.errors import AccessDeniedError
from fastload._storage.store import Store


@pytest.mark.parametrize("count", [0, 2, 17])
def test_pieces_become_one_object_which_can_be_copied(bucket, count):
    store, pieces = Store(bucket.url), [bytes([number]) * (1 << 20) for number in range(count)]
    store.put_pieces("a b/é+%41#?&", lambda: pieces, count << 20)
    store.copy("a b/é+%41#?&", "copy [%]")
    assert store.read("copy [%]") == b"".join(pieces)
    assert [entry.name for entry in store.list()] == ["a b/é+%41#?&", "copy [%]"]


@pytest.mark.parametrize("kind", ["cut", "corrupt"])
def test_spoiled_replies_to_listings_and_uploads_are_retried(bucket, kind):
    store, data = Store(bucket.url), bytes(17 << 20)
    starts = bucket.proxy.fail(kind, "?uploads", method="POST", times=1)
    ends = bucket.proxy.fail(kind, "?uploadId", method="POST", times=1)
    listings = bucket.proxy.fail(kind, "list-type", times=2)
    store.put_pieces("file", lambda: [data], len(data))
    assert [entry[:2] for entry in store.list()] == [("file", len(data))]
    assert (starts.hits, ends.hits, listings.hits) == (1, 1, 2)


def test_pieces_that_fail_leave_no_object(bucket):
    def pieces():
        yield b"half"
        raise KeyError("no more")

    with pytest.raises(KeyError, match="no more"):
        Store(bucket.url).put_pieces("file", pieces, 8)
    bucket.proxy.fail(403, method="PUT")
    with pytest.raises(AccessDeniedError, match=f"{bucket.url}/file"):
        Store(bucket.url).put_pieces("file", lambda: [b"whole"], 5)
    assert bucket.store.list() == []
