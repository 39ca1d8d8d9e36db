"""The adversarial training loop and its checkpoints."""
