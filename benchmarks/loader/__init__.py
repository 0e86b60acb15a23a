"""FastLoader against DataLoader, and what the loader's own features cost."""
