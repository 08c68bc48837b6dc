"""The default trainer of learnt values. `trainer.py` runs it, on targets from `gradients.py` or `trials.py`."""
