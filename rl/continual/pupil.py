from rl.continual.learner import ContinualLearner as ContinualLearner  # fmt: skip  # isort: skip  FORWARD
