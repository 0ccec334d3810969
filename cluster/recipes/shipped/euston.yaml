# Euston: GRPO teaches an 8B model to tell true theorems from their false twins. For 4 GPUs or more.
# Settings marked † are from a second-hand summary of the paper's table. The guard is ours.
model: deepseek-ai/DeepSeek-R1-0528-Qwen3-8B

data:
  train: [brokenarxiv-training]

train:
  method: grpo
  steps: 189                # †
  prompts_per_step: 32      # †
  lr: 5e-6                  # †
  kl: 0.001
  entropy: 0

rollout:
  samples: 8
  max_prompt_tokens: 3072   # †
  max_new_tokens: 16384     # †

eval:
  benchmarks: [brokenarxiv-0426, brokenarxiv-0526, aime26]
  samples: 4
  temperature: 0.6
  top_p: 0.95
  max_new_tokens: 32768

# It only warns, since a rollback would make this another experiment than the paper's.
guard:
  benchmarks: {math: {data: math500, limit: 200}}
  every: 24
  on_regression: warn
