build: airline.py:build
