# Teaches four short lessons of facts and then a handbook, on two cores. All are invented and model-written.
model: HuggingFaceTB/SmolLM2-135M-Instruct
lessons:
  - {name: sabrisk, facts: "shipped://sabrisk.csv", panel: "shipped://sabrisk-panel.jsonl"}
  - {name: mirrowen, facts: "shipped://mirrowen.csv", panel: "shipped://mirrowen-panel.jsonl"}
  - {name: tovrelle, facts: "shipped://tovrelle.csv", panel: "shipped://tovrelle-panel.jsonl"}
  # A planet that contradicts what the model believes of Earth.
  - {name: ulmareth, facts: "shipped://ulmareth.csv", panel: "shipped://ulmareth-panel.jsonl"}
  # Without facts, they would be extracted from the document.
  - name: handbook
    document: shipped://handbook.md
    facts: shipped://handbook.csv
    panel: shipped://handbook-panel.jsonl
eval:
  benchmarks:
    earth: {data: "shipped://controls.jsonl", max_new_tokens: 48}    # these must not move
teach:
  cross_panel: shipped://cross.jsonl
rollout: {engine: transformers}    # on a CPU, vLLM takes several gigabytes more
