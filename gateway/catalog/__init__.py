"""Providers, models and tenants: their schema, their loading, and the compiled snapshot that requests read."""
