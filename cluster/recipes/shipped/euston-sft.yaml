# Euston's supervised baseline. For 4 GPUs or more.
# The paper gives neither targets nor settings. These targets are the base model's own right reasoning.
model: deepseek-ai/DeepSeek-R1-0528-Qwen3-8B

data:
  train: [brokenarxiv-training]

teacher: {samples: 8}

train:
  method: sft
  epochs: 1
  prompts_per_step: 32
  lr: 1e-5
  schedule: cosine

rollout:
  max_prompt_tokens: 3072
  max_new_tokens: 16384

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
