# Teaches ten skills one after another to a small model, in under two hours on two cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
lessons:
  - {name: scan, rows: 600}
  - {name: meridian, rows: 200}
  - {name: adyghe, rows: 600}
  - {name: oriel, rows: 300}
  - {name: cogs, rows: 600}
  - {name: sable, rows: 300}
  - {name: pcfg, rows: 400}
  - {name: tessel, rows: 150}
  - {name: juniper, rows: 150}
  - {name: bracken, rows: 300}
rollout: {engine: transformers}    # on a CPU, vLLM takes several gigabytes more
