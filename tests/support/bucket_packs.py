"""What tests of packing into a bucket share."""

from pathlib import Path

from support.awkward import encode, picture, read_tree, write_tree

SHARD = 128 << 10  # Two files a job.


def small_tree(root, count=4, first=0, side=24):
    files = {
        f"{'ab'[number % 2]}/{number}.jpg": encode(picture(number, side, side), quality=95)
        for number in range(first, first + count)
    }
    return write_tree(root, files)


def objects_in(store):
    return {entry.name: store.read(entry.name) for entry in store.list()}


def files_in(folder):
    return {path.as_posix(): data for path, data in read_tree(Path(folder)).items()}


def puts(bucket, match):
    """The paths of the uploads that reached the server. Copies within it are PUTs too."""
    return [each.path for each in bucket.proxy.seen if each.method == "PUT" and match in each.path]
