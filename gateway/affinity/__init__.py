"""From a request to its cache keys, and from the index's answer to where it is warm. Pure."""
