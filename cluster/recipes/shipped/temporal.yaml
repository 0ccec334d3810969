# Temporal sampling's GRPO run: Qwen2.5-7B on 4,000 DeepScaleR problems. For 4 GPUs or more.
# Which 4,000 problems and the samples for each are our choices.
model: Qwen/Qwen2.5-7B

data:
  train: [deepscaler]
  sample: 4000

train:
  method: grpo
  epochs: 9
  prompts_per_step: 128
  mini_batch_prompts: 64
  lr: 1e-6
  schedule: cosine
  warmup_share: 0.1
  kl: 0.001

rollout:
  samples: 8
  max_prompt_tokens: 1024
  max_new_tokens: 8192

checkpoints: {count: 8}

# The greedy passes are for the forgetting tables. GPQA is gated, and needs HF_TOKEN.
eval:
  benchmarks:
    aime24: aime24
    aime25: aime25
    amc23: amc23
    aime24-greedy: {data: aime24, temperature: 0, samples: 1}
    amc23-greedy: {data: amc23, temperature: 0, samples: 1}
    math500-greedy: {data: math500, temperature: 0, samples: 1}
    olympiadbench-greedy: {data: olympiadbench, temperature: 0, samples: 1}
    gpqa-greedy: {data: gpqa-diamond, temperature: 0, samples: 1}
  samples: 64
  temperature: 0.6
  top_p: 0.95
  max_new_tokens: 16384
