"""The real images that these benchmarks repeat."""

from pathlib import Path


def real_jpegs(folder: Path, most: int = 1000) -> list[Path]:
    """Up to `most` of the JPEGs under a folder, spread evenly over it."""
    files = sorted(p.resolve() for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        raise ValueError(f"The benchmark needs JPEGs, and {folder} has none.")
    return files[:: -(-len(files) // most)]
