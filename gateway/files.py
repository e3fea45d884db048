"""Files that may hold secrets."""

import os


def private(path: str, flags: int) -> int:
    """An `opener` for `open`: a file that it makes is for its owner alone."""
    return os.open(path, flags, 0o600)
