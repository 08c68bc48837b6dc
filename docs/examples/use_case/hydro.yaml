build: hydro.py:build
