"""`serve`: temporal sampling behind OpenAI's API, on Ray Serve."""
