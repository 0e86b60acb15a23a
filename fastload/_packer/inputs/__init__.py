"""Readers for the kinds of input that can be packed, and for their labels."""
