# The `data` keys that generated problems and your own files share.
penalty_factor: 10.0  # a missing unit costs this times the dearest set that covers its product
penalty: null  # one penalty for all products, in place of the factor
test_instances: 100  # score only the first so many
