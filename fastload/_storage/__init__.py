"""Where samples' bytes are stored, and the errors of reading them."""
