"""How each upstream is spoken to. Internal to Warmgate, and free of any import from `gateway`."""
