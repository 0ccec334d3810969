"""Reading and comparing mathematical answers in bounded time, without SymPy."""
