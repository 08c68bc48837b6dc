# The authors' days, from the folder data.dir. Its own keys are in ems/paper.yaml.
defaults:
  - shared/split@_here_

name: paper
