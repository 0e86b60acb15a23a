"""Measuring loaders and the machine they run on. Nothing here prints."""
