"""The gpu engine, with DALI and nvJPEG as its decoders."""
