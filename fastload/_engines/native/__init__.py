"""The native engine: C++ threads decode and transform on the CPU."""
