"""Whether a model learns and answers the same with either loader."""
