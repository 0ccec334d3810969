model: HuggingFaceTB/SmolLM2-135M-Instruct
model_args: {}
out: .
seed: 2
data:
  train:
  - comparisons
  grader: auto
  columns: {}
prompt:
  system: You check claims about numbers. Answer each one with \boxed{True} or 
    \boxed{False}.
  examples:
  - prompt: 75 is greater than 31.
    reply: \boxed{True}
  - prompt: 25 is greater than 68.
    reply: \boxed{False}
  instruction: auto
  chat_template: auto
  chat_template_kwargs: {}
  stop: []
train:
  method: grpo
  steps: 18
  prompts_per_step: 16
  lr: 1.5e-05
  schedule: cosine
  warmup_steps: 4
  kl: 0.001
  entropy: 0.1
  lora:
  micro_batch_tokens: 4096
  prefix_trees: true
  deepspeed: {}
rollout:
  engine: auto
  samples: 8
  temperature: 1.0
  max_prompt_tokens: 1024
  max_new_tokens: 8
  vllm: {}
checkpoints:
  count: 3
  every:
eval:
  benchmarks:
    heldout:
      data: comparisons-heldout
      grader: auto
      columns:
      samples:
      temperature:
      top_p:
      max_new_tokens:
      limit:
  samples: 4
  temperature: 0.6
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
  zero:
