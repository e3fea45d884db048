"""Mock upstreams for each wire format. They share no code with the codecs that they test."""
