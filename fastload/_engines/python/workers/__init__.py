"""The workers engine, and its transport of batches through shared memory."""
