"""Rules that turn one transform into native operations, a file for each family of transforms."""
