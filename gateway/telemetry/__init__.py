"""Metrics and logs. Neither ever holds a prompt or a secret."""
