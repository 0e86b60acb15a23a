"""Checks what a URL holds before anything is packed for it."""

from collections.abc import Mapping
from typing import Any

from fastload._pack import format as fmt
from fastload._pack.locations import manifest_at
from fastload._packer.append import OldPack
from fastload._packer.bucket.objects import list_objects, require_only_a_pack
from fastload._packer.bucket.scratch import BucketScratch
from fastload._packer.bucket.state import State
from fastload._packer.bucket.workspace import (
    FINISHING,
    PLAN,
    REPLACING,
    BucketWorkspace,
    require_unfinished,
)
from fastload._packer.inputs.listing import SourceListing
from fastload._storage.store import Store


class BucketDestination:
    """A `Destination`."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.location = Store(url, options)
        self.name = self.location.url.name
        if self.location.url.service == "http":
            raise ValueError(
                f"{self.location} is a web address, which can only be read. Give the bucket's own "
                "URL, such as s3://BUCKET/out.lmdb with the server in AWS_ENDPOINT_URL, or pack "
                "into a local folder and copy that to the server."
            )

    def needs_replacing(self) -> bool:
        names = list_objects(self.location)
        if fmt.MANIFEST not in names:  # A run may have been killed as it swapped the packs.
            return (State(self.location).read(PLAN) or b"").endswith(REPLACING.encode())
        try:
            manifest_at(self.location)
        except (fmt.DamagedPackError, ValueError) as error:
            # People repack damaged packs, so a report and shards are proof enough that this is one.
            if fmt.REPORT not in names or not any(n.endswith(f"/{fmt.SHARD_FILE}") for n in names):
                raise FileExistsError(
                    f"{self.location} is not a pack, so it is not overwritten."
                ) from error
        require_only_a_pack(self.location, names)
        return True

    def require_free(self) -> None:
        names = list_objects(self.location)
        if f"{fmt.UNFINISHED}/{FINISHING}" not in names:
            require_unfinished(self.location, names)

    def require_apart(self, sources: list[str], replacing: bool) -> None:
        """Sources are local, so they always are."""

    def old_pack(self, *, may_merge: bool) -> OldPack:
        return OldPack(self.location, may_merge=may_merge)

    def scratch(self) -> BucketScratch:
        return BucketScratch(self.location)

    def workspace(
        self, source: SourceListing, *, replacing: bool, old: OldPack | None
    ) -> BucketWorkspace:
        store = self.location.parent if old and old.named else self.location
        return BucketWorkspace(store, source, replacing=replacing, old=old)
