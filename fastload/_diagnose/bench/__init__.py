"""`fastload bench`: times DataLoader and FastLoader on a dataset, and names the bottleneck."""
