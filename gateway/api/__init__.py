"""The HTTP surfaces. They read and check requests, and leave the work to the layers below."""
