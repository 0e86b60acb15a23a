"""Tells the user what to do next: the details of `explain()`, and the warnings of a running loader.

Nothing here changes a batch, or runs the user's code.
"""
