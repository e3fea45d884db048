"""Ranking: a profile of filters, scorers and a picker turns routes into an ordered list. Pure."""
