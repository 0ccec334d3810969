"""What `data check` looks for: faults, imbalance, surface cues and overlap."""
