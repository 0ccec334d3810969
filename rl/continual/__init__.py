"""Learning from a stream of examples, one update each."""
