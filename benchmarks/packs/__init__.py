"""Packs at scale, read from a cold disk, and made from damaged files."""
