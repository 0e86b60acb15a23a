"""Turns torchvision and timm transforms into a list of native ops."""
