"""The built-in plugins, one to a file. The fields of each are its parameters."""
