"""Find the column of a table that names the images.

Where files are named 1.png and so on, labels and row numbers also pass for names.
"""

from dataclasses import replace

from fastload._packer.inputs import headings as heads
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.table import FILE_NAME, TRIAL_ROWS, Find, Table

Files = list[tuple[tuple[str, str], ...]]  # What each cell of a column may mean.


def find_name_column(table: Table, find: Find, options: ReadOptions) -> tuple[int, list[int]]:
    """The column, and any others that name the very same files."""
    width = table.width
    for limit in (TRIAL_ROWS, None):
        trial = replace(table, lines=table.lines[:limit])
        texts = [trial.texts(column) for column in range(width)]
        files = [[tuple(find(text)) for text in own] for own in texts]
        if any(map(any, files)):
            break
    else:
        raise table.doubt("no row names an image in the source", "Give each row its image's name")
    if options.name_column:
        chosen = [table.column("--name-column", options.name_column)]
        if not any(map(find, table.texts(chosen[0]))):
            raise table.doubt(
                f"column {options.name_column!r} names no image in the source",
                "Choose another --name-column",
            )
    else:
        chosen = _likeliest(table, texts, files, options)
    if any(files[column] != files[chosen[0]] for column in chosen):
        names = list(map(table.name_of, chosen))
        raise table.doubt(
            f"the images' names may be in any of the columns {names}",
            f"Say which, as in --name-column {names[0]!r}",
        )
    copies = [c for c in range(width) if c != chosen[0] and files[c] == files[chosen[0]]]
    return chosen[0], copies if width > 2 else []


def _likeliest(
    table: Table, texts: list[list[str]], files: list[Files], options: ReadOptions
) -> list[int]:
    counts = [len(set(own) - {()}) for own in files]
    most, width = max(counts), len(texts)
    hits = [
        [text for text, found in zip(*pair, strict=True) if found]
        for pair in zip(texts, files, strict=True)
    ]
    taken = [options.label_column, options.split_column, *(options.fields or ())]
    chosen = [
        c
        for c, count in enumerate(counts)
        if 2 * count >= most
        or any(map(FILE_NAME.search, hits[c]))
        or (count and table.head(c) in heads.FILE_HEADS)
    ]
    for is_likelier in (
        lambda c: table.name_of(c) not in taken and str(c + 1) not in taken,
        lambda c: table.head(c) not in (*heads.LABEL_HEADS, *heads.LIKELY_LABEL_HEADS),
        lambda c: not all(map(str.isdecimal, hits[c])),
        lambda c: table.head(c) not in ("", "unnamed0"),
        lambda c: table.head(c) == "filename",
        lambda c: table.head(c) in heads.FILE_HEADS,
        # Labels repeat. So may a name, now and then, beside row numbers that never do.
        lambda c: len(set(texts[c])) >= len(texts[c]) * (1 if width == 2 else 0.75),
        lambda c: any(len(text) > 1 and text[0] == "0" for text in hits[c]),
        lambda c: width == 2 and table.head(c) in heads.NAME_HEADS,
    ):
        chosen = list(filter(is_likelier, chosen)) or chosen
    # Numbers that match by chance must not stand in for names whose files are all missing.
    if all(map(str.isdecimal, texts[chosen[0]])):
        lost = (c for c in range(width) if not counts[c] and table.head(c) in heads.FILE_HEADS)
        chosen += [c for c in lost if all(map(FILE_NAME.search, texts[c]))]
    return chosen
