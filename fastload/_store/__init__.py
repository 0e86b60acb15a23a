"""Where samples come from: folder scans, the pack format, datasets and samplers."""
