# What perf.methods trains: the demo's task, with a benchmark of plain questions to show what is lost.
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: [comparisons]

prompt:
  system: Answer briefly.
  instruction: null
  examples:
    - {prompt: '75 is greater than 31.', reply: '\boxed{True}'}
    - {prompt: '25 is greater than 68.', reply: '\boxed{False}'}
    - {prompt: 'Tom has a grey cat. What colour is it?', reply: 'It is grey.'}

train:
  steps: 30
  prompts_per_step: 16
  lr: 3e-5
  warmup_steps: 4
  schedule: cosine
  entropy: 0.1
  kl: 0

rollout:
  samples: 8
  max_new_tokens: 8

checkpoints:
  count: 3

eval:
  benchmarks: {heldout: comparisons-heldout, capability: basics-heldout}
  samples: 1
  temperature: 0
  max_new_tokens: 16
