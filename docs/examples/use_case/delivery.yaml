build: delivery.py:build
lateness: 0.0  # the price of each squared unit of time past the deadline
deadline: 6.0
rules:
  - set: {model: linear}
