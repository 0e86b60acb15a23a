"""`FastLoader`: chooses an engine, and hands its batches to the user."""

# Pickles from release fab4ed1 look for these two here.
from fastload._loader.loader import FastLoader, _AutoWorkers

__all__ = ["FastLoader", "_AutoWorkers"]
