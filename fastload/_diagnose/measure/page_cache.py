"""Which files to take out of the page cache, so that a dataset is read from its disk."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastload._errors import Unsupported
from fastload._sources import recognise


def files_behind(dataset: Any) -> list[Path]:
    """The files that a dataset reads, if it is of a kind that fastload knows."""
    try:
        shares = recognise(dataset).shares(np.arange(len(dataset)))
    except Unsupported:
        return []
    local = (share for share in shares if not share.source.is_remote)
    names = {name for share in local for name in share.source.locate(share.indices).files}
    return [Path(os.fsdecode(name)) for name in sorted(names)]
