"""How well a gateway routes: cache hits and time to first token on a simulated fleet."""
