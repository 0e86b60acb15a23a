"""The arguments of `pack` that say how to read a source."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields

NONE = "none"  # As a column: there is no such column.


@dataclass(frozen=True)
class ReadOptions:
    """`pack` documents them. A column is a heading, or a number from 1."""

    splits: bool | None = None
    unlabelled: bool = False
    labels: Sequence[str] = ()
    name_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    fields: Sequence[str] | None = None
    multi_label: bool | None = None
    encoding: str | None = None
    labels_from: str | None = None
    class_name: str | None = None
    masks: str | None = None
    webdataset: bool | None = None

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
            b" ".decode(self.encoding or "utf-8", "ignore")
        except LookupError:
            raise ValueError(
                f"{self.encoding!r} is not an encoding. Give one such as cp1252 or shift_jis."
            ) from None

    def allow_only(self, source: str, *allowed: str) -> None:
        """Refuse an option that would otherwise be ignored in silence."""
        for option in fields(self):
            if option.name not in allowed and getattr(self, option.name) != option.default:
                flag = "--" + option.name.replace("_", "-")
                raise ValueError(f"{flag} does not apply to {source}. Drop {flag}.")

    def choose_fields(self, offered: Sequence[str], source: str) -> list[str]:
        """Those that --fields asks for, of a source that gives all of its fields by default."""
        if self.fields is None or self.fields == ("all",):
            return list(offered)
        asked = [name for name in self.fields if name not in (NONE, "label") or name in offered]
        if unknown := [name for name in asked if name not in offered]:
            raise ValueError(
                f"{source} has no field {unknown[0]!r}. --fields takes {list(offered)}."
            )
        return list(dict.fromkeys(asked))
