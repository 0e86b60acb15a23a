"""An epoch's order and seeds, and saving and resuming them."""
