# Teaches a small model to tell true arithmetic claims from their false twins. It runs on a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: [claims]

prompt:
  # Two worked examples teach the format, so that the whole gain is judgement. Remove this for other data.
  system: |-
    Judge:
    user
    5 is greater than 3.
    assistant
    \boxed{True}
    user
    3 is greater than 5.
    assistant
    \boxed{False}

train:
  steps: 48
  prompts_per_step: 16
  lr: 2e-5
  schedule: cosine
  entropy: 0.05

rollout:
  samples: 8
  max_new_tokens: 8

checkpoints:
  count: 4

eval:
  benchmarks: {heldout: claims-heldout}
  samples: 4
