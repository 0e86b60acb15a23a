"""Tell a folder of splits from a folder of classes."""

from fastload._pack.report import Finding
from fastload._packer.inputs.scan import Tree
from fastload._packer.inputs.split_names import SPLIT_WORDS, words
from fastload._storage.faults import raise_if_machine_fault


def guess_splits(tree: Tree, root: str, folders: list[str], findings: list[Finding]) -> list[str]:
    """The folders that are splits, or none if they are classes, such as car, plane and train."""
    candidates = [name for name in folders if words(name) & SPLIT_WORDS]
    if not candidates:
        return []
    filled = [name for name in folders if tree.holds_images(f"{root}{name}/")]
    # "train_images" and "test_images" are splits, since only the split word differs.
    rests = {name: words(name) - SPLIT_WORDS for name in candidates if name in filled}
    kinds = [(words(name), rest) for name, rest in rests.items()]
    exact = {
        name
        for name, rest in rests.items()
        if name.lower() in SPLIT_WORDS
        or any(rest == other and own != words(name) for own, other in kinds)
    }
    # "train_2017" and "seg_test" are splits only if they hold classes: "test_tube" holds images.
    classes = {name: _class_folders(tree, f"{root}{name}/") for name in candidates}
    named = exact | {name for name in candidates if classes[name]}
    known_classes = {folder for name in named for folder in classes[name]}
    convincing = len(exact) >= 2 or 2 * len(named) > len(filled)
    if len(named) == len(filled) or (known_classes and convincing):
        return [
            name
            for name in filled
            if name in named or known_classes & _class_folders(tree, f"{root}{name}/")
        ]
    for name in named:
        if classes[name]:
            reason = "taken for a class, like its neighbours; if they are splits, pass --splits"
            findings.append(Finding("note", root + name, reason))
    return []


def note_possible_splits(
    tree: Tree, root: str, folders: list[str], findings: list[Finding]
) -> None:
    """Splits may have any name, such as fold1, but classes seldom hold the same folders."""
    shared: set[str] = set()
    for name in folders:
        own = _class_folders(tree, f"{root}{name}/")
        shared = shared & own if shared else own
        if len(shared) < 2:
            return
    if len(folders) > 1 and not shared <= SPLIT_WORDS:  # `doubts` speaks of cat/train/.
        reason = (
            f"its folders are taken for classes, though each holds {min(shared)} and "
            f"{max(shared)}; if they are splits, pass --splits, and if those are the classes, "
            f"--labels-from folder"
        )
        findings.append(Finding("note", root, reason))


def split_root(tree: Tree, root: str, name: str) -> str:
    """Unzipping often gives train/train/, whose inner folder is no class."""
    folders, images = tree.list_folder(f"{root}{name}/", [])
    is_doubled = [folder for folder in folders if folder[0] != "."] == [name] and not images
    return root + f"{name}/" * (2 if is_doubled else 1)


def _class_folders(tree: Tree, root: str) -> set[str]:
    """A folder's visible subfolders that hold images, unless its loose images outnumber them."""
    try:
        folders, images = tree.list_folder(root, [])
    except OSError as error:
        raise_if_machine_fault(error, root)
        return set()
    found = {name for name in folders if name[0] != "." and tree.holds_images(f"{root}{name}/")}
    return found if len(found) >= len(images) else set()
