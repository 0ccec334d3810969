from cluster.jobs.train.step_log import check_logprob_gap as check_logprob_gap  # fmt: skip  # isort: skip  FORWARD
