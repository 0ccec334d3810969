"""The learning side of RL: algorithms, and the learners that update weights. It needs no Ray and no vLLM."""
