# The authors' days, from the folder data.dir. Its keys are in shared/split.yaml and in ems/.
name: paper
