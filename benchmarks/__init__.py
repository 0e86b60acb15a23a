"""The scripts behind docs/results/. Run one from the checkout: python -m benchmarks.FOLDER.NAME"""
