"""Ten skills to teach one after another: six generated procedures and four public data sets."""
