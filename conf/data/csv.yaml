# Your own files, from data.path. Its keys are in shared/split.yaml, and in ems/ or wsmc/.
name: csv
