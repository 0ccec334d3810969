"""The `infer` job, which answers a file of prompts by temporal sampling."""
