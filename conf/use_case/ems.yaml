# A battery, PV and a load behind a meter. What depends on other choices is in combination/ems/.
defaults:
  - /plant@_global_.plant: paper
  - _self_

build: unify_cli.use_cases.ems.problem:build
decide: unify_cli.use_cases.ems.decide:decide
size: unify_cli.use_cases.ems.pages.sizing:size
