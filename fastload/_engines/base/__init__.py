"""What the engines share: their contract, prefetching, and the repair of bad samples."""
