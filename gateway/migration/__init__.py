"""Turns another gateway's configuration into a catalog. Pure."""
