"""The parts of compare.py: the data, each contender's loader, the processes and the check."""
