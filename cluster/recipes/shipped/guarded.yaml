# The demo's task, trained so hard that the model forgets how to answer a question. The guard catches that,
# rolls back and turns replay on. Add guard=null to see the damage. It runs on a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: [claims]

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
  lr: 1e-4
  warmup_steps: 4
  schedule: cosine
  entropy: 0.1
  kl: 0
  replay: {data: basics, weight: 0}

rollout:
  samples: 8
  max_new_tokens: 8

checkpoints:
  every: 6

# Neither training, replay nor the guard sees these problems.
eval:
  benchmarks: {heldout: claims-heldout, capability: basics-heldout}
  samples: 1
  temperature: 0
  max_new_tokens: 16

guard:
  benchmarks: {basics: basics-guard}
  every: 6
  on_regression: rollback
