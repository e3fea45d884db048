"""What a gateway itself costs, in front of an upstream that answers at once."""
