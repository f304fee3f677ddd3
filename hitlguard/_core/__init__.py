"""A call travels one way: bind, classify, ask, run, record. Start reading at `gate`."""
