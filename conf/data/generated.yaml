# Seeded data, made on the spot. A use case's own keys are in its folder: ems/generated.yaml, wsmc/generated.yaml.
defaults:
  - shared/split@_here_

name: generated
