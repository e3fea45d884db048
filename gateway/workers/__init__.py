"""`--workers N`: a supervisor, and the processes that serve under it."""
