# The keys that `unify tune` has besides those of `unify train`.
trials: 30  # settings to try, those of an earlier call with the same output_dir included
prune: true  # stop a trial whose learning curve is behind the others'
final_seeds: 2  # the winner is trained again on so many fresh seeds; the best on validation becomes best/
