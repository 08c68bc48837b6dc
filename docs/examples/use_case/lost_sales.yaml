build: lost_sales.py:build
