"""Tells from the words of a name whether it is a split's, and whether that is for evaluation."""

import os
import re
from pathlib import Path

EVAL_WORDS = {"val", "valid", "validation", "dev", "eval", "evaluation", "test", "testing"}
SPLIT_WORDS = {"train", "training", "trainval"} | EVAL_WORDS
_SUFFIX = "(?:data)?sets?|data|images?|imgs?|pics|photos|files|samples|split|dir|folder"
# A split word may take only these suffixes: "trainset" is a split, but "trainer" is not.
_JOINED = re.compile(f"({'|'.join(sorted(SPLIT_WORDS))})({_SUFFIX})?")
_SAYS_NOTHING = re.compile(f"{_SUFFIX}|large|small|clean|blurred|jpe?g|png|v|tar|gz|tgz|zip|xz|bz")


def words(name: str) -> set[str]:
    """The words of a name such as train_set, TrainSet or trainset."""
    found: set[str] = set()
    for run in re.findall("[A-Za-z]+", name):
        is_known = _JOINED.fullmatch(run.lower())
        for word in [run] if is_known else re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", run):
            joined = _JOINED.fullmatch(word.lower())
            found.update(filter(None, joined.groups()) if joined else [word.lower()])
    return found


def split_word(name: str) -> str:
    """The one split word in a name, if it has just one."""
    found = words(name) & SPLIT_WORDS
    return found.pop() if len(found) == 1 else ""


def shard_splits(paths: list[str]) -> list[str]:
    """The split of each shard, by its name or else its folders'. "" for all if none names one."""
    names = [next(filter(None, map(split_word, reversed(path.split("/")))), "") for path in paths]
    if any(names) and not all(names):
        raise ValueError(
            f"{next(p for p, name in zip(paths, names, strict=True) if name)} names a split, but "
            f"{paths[names.index('')]} does not. Pack each kind alone, with a pattern such as "
            "'train-*', or pass --no-splits to merge them."
        )
    return names


def is_for_evaluation(name: str, root: str) -> bool:
    """Whether a split is for evaluation. One with no name goes by its folder's."""
    if name:
        return bool(words(name) & EVAL_WORDS) and "train" not in name.lower()
    if not root:
        return False
    own = Path(os.path.normpath(Path(root).absolute())).name
    if not is_for_evaluation(own or "/", root):
        return False
    # "test_tube" and "dev_work" are named for something else, but not "test_256" or "img_test".
    first = re.match("(?i)(testing|test|dev)[^a-z]", own)
    rest = words(own) - EVAL_WORDS
    return not first or all(map(_SAYS_NOTHING.fullmatch, rest))
