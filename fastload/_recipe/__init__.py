"""Compiles torchvision and timm transforms into a recipe: a list of ops that the core runs.

A "step" is one transform of a pipeline, and a "rule" compiles one class of step. A "level" is an
8-bit pixel value, from 0 to 255.
"""
