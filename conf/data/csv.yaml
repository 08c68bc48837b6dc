# Your own files, from data.path. A use case's own keys are in its folder: ems/csv.yaml, wsmc/csv.yaml.
defaults:
  - shared/split@_here_

name: csv
