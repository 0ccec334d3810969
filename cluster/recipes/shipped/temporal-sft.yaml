# Temporal sampling's SFT run, on a teacher's right answers. For 4 GPUs or more.
# Which 4,000 problems and the teacher's sampling are our choices.
model: Qwen/Qwen2.5-7B

data:
  train: [deepscaler]
  sample: 4000

# An engine has one GPU. If this does not fit on yours, serve it and give teacher.url.
teacher: {model: Qwen/QwQ-32B-Preview}

train:
  method: sft
  epochs: 3
  prompts_per_step: 4
  lr: 1e-5
  schedule: cosine

rollout:
  max_prompt_tokens: 1024
  max_new_tokens: 15360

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
