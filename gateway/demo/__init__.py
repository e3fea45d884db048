"""`warmgate demo`: simulated workers and sample traffic around a real gateway."""
