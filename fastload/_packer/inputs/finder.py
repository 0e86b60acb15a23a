"""Find the image that a name in a label file means."""

import os
import re
import unicodedata
from collections import defaultdict

_NUMBERED_ROW = re.compile(r"(.+\.\w+)#\d+")  # Flickr8k's a.jpg#0 is the first row about a.jpg.


class Finder:
    """Finds the (split, file) pairs that a name may mean, however much of the path it gives."""

    def __init__(self, files: dict[str, list[str]]) -> None:
        self._splits = {*files}
        self._by_stem: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_path: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_number: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._found: dict[str, list[tuple[str, str]]] = {}
        # The names in an earlier file's numbered rows, as in CUB's images.txt.
        self.ids: dict[str, str] = {}
        for split, names in files.items():
            for name in names:
                match, path = (split, name), _plain(name)
                self._by_stem[stem := _stem(path.rpartition("/")[2]).lower()].append(match)
                if stem.startswith("0") and stem.isdecimal():
                    self._by_number[stem.lstrip("0") or "0"].append(match)
                for key in {path, _stem(path)} if "/" in path else ():
                    self._by_path[key].append(match)

    def find(self, name: str) -> list[tuple[str, str]]:
        """The pairs that fit best. A spreadsheet drops leading zeros, so 1 may mean 00001.jpg."""
        name = self.ids.get(name, name)
        if name not in self._found:  # Reading a table asks about each name several times.
            found = self._find(name) or self._by_number.get(name, [])
            if not found and (numbered := _NUMBERED_ROW.fullmatch(name)):
                found = self._find(numbered[1])
            self._found[name] = found
        return self._found[name]

    def advice(self) -> str:
        """Sentences for when names found nothing, but begin files' names, as 1 does 1_red.png."""
        begun: dict[str, list[str]] = defaultdict(list)
        for stem, matches in self._by_stem.items():
            for gap in re.finditer(r"[-_. ]", stem):
                begun[stem[: gap.start()]] += [file for _, file in matches]
        name = next((name for name in self._found if name.lower() in begun), None)
        if name is None or any(self._found.values()):
            return ""
        files = sorted(begun[name.lower()])
        advice = (
            f" {name!r} only begins the name of {', '.join(files[:4])}. Write one file's whole "
            f"name in each row, as in {files[0]}."
        )
        return advice + (len(files) > 1) * (
            " To keep the others as fields, save the table as metadata.csv beside the images, "
            "with that name under file_name and each other under a heading such as "
            "red_file_name, and drop --labels."
        )

    def _find(self, name: str) -> list[tuple[str, str]]:
        parts = [part for part in _plain(name).split("/") if part not in ("", ".")]
        if not parts:
            return []
        # Whole paths are looked up first: every class may have its own 1.jpg.
        tails = ("/".join(parts[start:]) for start in range(len(parts) - 1))
        candidates = next((self._by_path[tail] for tail in tails if tail in self._by_path), None)
        last = parts[-1].lower()
        if candidates is None:
            candidates = [m for key in {last, _stem(last)} for m in self._by_stem.get(key, [])]
        if named := self._splits.intersection(parts[:-1]):
            candidates = [match for match in candidates if match[0] in named]
        scores = [_fit(parts, split, file) for split, file in candidates]
        best = max(scores, default=None)
        return [
            m for m, score in zip(candidates, scores, strict=True) if score == best and any(score)
        ]


def _fit(parts: list[str], split: str, file: str) -> tuple[int, int]:
    """How many of a name's folders agree with a file's, and how exactly its last part does."""
    *folders, own = _plain(f"{split}/{file}" if split else file).split("/")
    spellings = [own, _stem(own), own.lower(), _stem(own).lower()]
    asked = [parts[-1], parts[-1], parts[-1].lower(), parts[-1].lower()]
    exactness = max((4 - i for i in range(4) if spellings[i] == asked[i]), default=0)
    pairs = list(zip(reversed(parts[:-1]), reversed(folders), strict=False))
    # Any folder that differs means another file, except in the position of the split's folder.
    inside = pairs[: len(folders) - bool(split)]
    if not exactness or any(ours != theirs for ours, theirs in inside):
        return 0, 0
    return sum(ours == theirs for ours, theirs in pairs), exactness


def _plain(name: str) -> str:
    """Windows writes backslashes, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]  # noqa: PTH122 (a Path costs more than the call)
