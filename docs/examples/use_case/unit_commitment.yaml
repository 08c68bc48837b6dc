build: unit_commitment.py:build
