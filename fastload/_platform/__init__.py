"""Calls that differ from one operating system to the next."""
