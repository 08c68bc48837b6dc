defaults:
  - use_case: null
  - mode: null
  - trainer: null
  - model: null
  - data: null
  - plant: null
  - preset: null
  - _self_
