"""FastLoader against other loaders on the CPU. compare.py measures, and chart.py draws."""
