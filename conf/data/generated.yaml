# Seeded data, made on the spot. Its keys are in shared/split.yaml, and in ems/ or wsmc/.
name: generated
