defaults:
  - use_case: ems
  - mode: null
  - trainer: null
  - model: null
  - data: null
  - plant: null
  - preset: null
  - _self_
