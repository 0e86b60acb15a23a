"""Writes packs."""
