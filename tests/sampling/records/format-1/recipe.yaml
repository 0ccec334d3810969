model: model
model_args: {}
out: format-1
seed: 0
data:
  train:
  - train.jsonl
  grader: auto
  columns: {}
prompt:
  system:
  examples: []
  instruction:
  chat_template: auto
  chat_template_kwargs: {}
  stop: []
train:
  method: grpo
  steps: 4
  prompts_per_step: 4
  lr: 0.003
  schedule: cosine
  warmup_steps: 2
  kl: 0.001
  entropy: 0.0
  lora:
  micro_batch_tokens: 150
  prefix_trees: true
  deepspeed: {}
rollout:
  engine: transformers
  samples: 8
  temperature: 1.3
  max_prompt_tokens: 1024
  max_new_tokens: 12
  vllm: {}
checkpoints:
  count:
  every: 2
eval:
  benchmarks:
    heldout:
      data: heldout.jsonl
      grader: auto
      columns:
      samples:
      temperature:
      top_p:
      max_new_tokens:
      limit:
  samples: 4
  temperature: 1.0
  top_p: 0.95
  max_new_tokens:
  limit:
guard:
cluster:
  device: auto
  learners: 1
  rollout_workers: 1
  evaluators: 0
  tensor_parallel: 1
  colocate:
  zero: 0
