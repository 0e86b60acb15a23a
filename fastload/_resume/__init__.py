"""Saving a loader's place, and going on from it exactly."""
