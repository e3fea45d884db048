"""What tests stand on: real processes, real Redis servers, and mock upstreams on real sockets."""
