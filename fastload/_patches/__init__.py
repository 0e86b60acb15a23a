"""Finds what the user has patched, hooked or edited, without running any of their code.

`own_code` judges one function, `library_code` all that a dataset or transform may call, and
`snapshot` tells quickly whether anything has changed since it was looked at.
"""
