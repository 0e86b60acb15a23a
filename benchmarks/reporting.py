"""How a benchmark hands over its results."""

import json
from pathlib import Path


def print_and_save(report: object, results: Path | None) -> None:
    text = json.dumps(report, indent=2)
    print(text)
    if results:
        results.write_text(text + "\n")
