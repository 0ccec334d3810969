# Teaches ten skills one after another to a small model, in under two hours on two cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
lessons:
  - {name: scan, rows: 400}
  - {name: meridian, rows: 160}
  - {name: adyghe, rows: 800}
  - {name: oriel, rows: 240}
  - {name: cogs, rows: 800}
  - {name: sable, rows: 300}
  - {name: pcfg, rows: 400}
  - {name: tessel, rows: 120}
  - {name: juniper, rows: 120}
  - {name: bracken, rows: 260}
rollout: {engine: transformers}    # on a CPU, vLLM takes several gigabytes more
