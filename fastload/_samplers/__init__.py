"""The public samplers."""
