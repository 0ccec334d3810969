"""What should make a reader doubt the figures, or explains a bad result. Each names a cause and a remedy."""
