"""From nodes to compiled segments, by partial evaluation. It starts in `tracer`."""
