# Fine-tuning on verdicts alone makes a model answer every question with one. The guard catches that, rolls
# back and turns replay on. Add guard=null to see the damage. It runs on a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: [comparisons]
  reply: gold

# The benchmarks of easy questions are asked with it too, as the replay is.
prompt: &brief
  system: Answer briefly.
  instruction: null
  examples:
    - {prompt: 'Tom has a grey cat. What colour is it?', reply: 'It is grey.'}

train:
  method: sft
  steps: 60
  prompts_per_step: 16
  lr: 1e-4
  warmup_steps: 6
  schedule: cosine
  replay: {data: basics, weight: 0}

rollout:
  max_new_tokens: 16

checkpoints:
  every: 20

# Neither training, replay nor the guard sees these problems.
eval:
  benchmarks:
    heldout: comparisons-heldout
    capability: {data: basics-heldout, prompt: *brief, max_new_tokens: 16}
  samples: 1
  temperature: 0

guard:
  benchmarks:
    basics: {data: basics-guard, prompt: *brief, max_new_tokens: 16}
  every: 20
  on_regression: rollback
