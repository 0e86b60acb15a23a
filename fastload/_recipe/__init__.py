"""Turns torchvision transforms into a list of native ops."""
