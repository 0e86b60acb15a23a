"""The engines that run the dataset's own Python, in worker processes or on the caller's thread."""
