"""Ray actors. Each holds a place and a lifetime, and hands the work to a plain class. No public API."""
