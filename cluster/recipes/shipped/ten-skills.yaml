# Teaches ten skills one after another, at the size of Learner Labs' run. For one GPU.
model: Qwen/Qwen3-1.7B
prompt: {chat_template_kwargs: {enable_thinking: false}}
lessons: [scan, meridian, adyghe, oriel, cogs, sable, pcfg, tessel, juniper, bracken]
teach:
  adapters: 16
  lora: {rank: 64}    # 16 of these are 1.1 billion parameters
  lr: 5e-5
