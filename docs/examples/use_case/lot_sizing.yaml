build: lot_sizing.py:build
