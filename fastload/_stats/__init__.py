"""Where a training loop's time goes: `FastLoader.stats()`."""
