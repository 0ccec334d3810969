"""The parts of `perf.versus_trl`. Each side imports only what its own job would."""
