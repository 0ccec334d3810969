"""What people do without retainrl: start vLLM on one checkpoint, and sample each prompt once.

python -m perf.vllm_peer CHECKPOINT PROMPTS.jsonl NEW_TOKENS
"""

import json
import sys
from pathlib import Path

from sampling.engines.vllm_engine import CPU_ARGUMENTS, LoRARequest, vllm


def sample(checkpoint: Path, prompts: list[str], new_tokens: int) -> int:
    """Start vLLM on the checkpoint, sample each prompt once, and return how many tokens were generated."""
    model, adapter, lora = str(checkpoint), None, {}
    if (config := checkpoint / "adapter_config.json").exists():
        model = json.loads(config.read_text())["base_model_name_or_path"]
        adapter, lora = LoRARequest("adapter", 1, str(checkpoint)), {"enable_lora": True}
    llm = vllm.LLM(model, dtype="float32", max_model_len=64 + new_tokens, **CPU_ARGUMENTS, **lora)
    parameters = vllm.SamplingParams(temperature=0.6, top_p=0.95, max_tokens=new_tokens)
    return sum(
        len(result.outputs[0].token_ids) for result in llm.generate(prompts, parameters, lora_request=adapter)
    )


if __name__ == "__main__":
    checkpoint, file, new_tokens = sys.argv[1:]
    prompts = [json.loads(line)["prompt"] for line in Path(file).read_text().splitlines()]
    print(sample(Path(checkpoint), prompts, int(new_tokens)))
