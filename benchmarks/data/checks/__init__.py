"""The checks of `data check`, which a training run makes too: faults, imbalance, cues and overlap."""
