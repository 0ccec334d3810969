"""Inference engines, which take token ids and return sampled completions.

`protocol` says what an engine does, `registry` names the engines, and `choice` picks and starts one.
The `transformers` engine is `transformers_engine`, `decoding` and `kv_cache`, and vLLM's is the `vllm_*`
files. `endpoint` is a client for a model behind an API, and `buckets` carries weights to an engine.
"""
