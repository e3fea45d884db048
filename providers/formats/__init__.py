"""Wire formats. Everything here turns bytes into bytes, with no I/O."""
