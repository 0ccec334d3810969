"""Everything that only a GPU can prove, in one command. With no GPU, it all runs at small size."""
