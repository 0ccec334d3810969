"""Estimating a training run's memory and disk from the model's configuration, and choosing settings to fit.

`planner.make_plan` is the entry point. It takes the model's sizes (`shape`) and the hardware (`machines`),
and adds up what `learner`, `engine` and `disk` need into budgets (`memory`, `budget`). Where a plan does not
fit, `remedies` searches for the keys to change.
"""
