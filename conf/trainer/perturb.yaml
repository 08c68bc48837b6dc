# Mirrored perturbations of the action, for one stage or all-at-once.
name: perturb
