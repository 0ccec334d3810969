model: bytes
model_args: {}
out: .
seed: 0
data:
  train: []
  grader: exact
  columns: {}
  sample:
  reply:
prompt:
  system:
  examples: []
  instruction:
  chat_template: auto
  chat_template_kwargs: {}
  stop: []
  prove:
  disprove:
rollout:
  engine: transformers
  samples: 8
  temperature: 1.0
  max_prompt_tokens: 1024
  max_new_tokens: 12
  staleness: 0
  batch_prompts:
  save_every:
  vllm: {}
checkpoints:
  count:
  every:
  best:
  keep: 1
  state_every:
eval:
  benchmarks: {}
  samples: 1
  temperature: 0.0
  top_p: 0.95
  max_new_tokens: 4
  limit:
writer:
reviewer:
cluster:
  device: auto
  learners:
  rollout_workers:
  evaluators: 0
  tensor_parallel: 1
  colocate:
  weight_transfer: auto
  wait_seconds:
  zero:
lessons:
- name: up
  examples: up.jsonl
  facts:
  document:
  panel: up-panel.jsonl
  rows:
  shuffle: false
  grader: auto
  columns: {}
  passes: 2
  templates: false
- name: tram
  examples:
  facts: tram.jsonl
  document:
  panel:
  rows:
  shuffle: false
  grader: auto
  columns: {}
  passes: 1
  templates: false
teach:
  method: bank
  adapters: 2
  lora:
    rank: 8
    alpha:
    targets: []
  lr: 0.001
  max_tokens: 2048
  loss_every: 25
  read: all
  sentinel:
  cross_panel: cross.jsonl
  skills_folder:
