"""What replicas share: the State contract, with a Redis version and an in-process one."""
