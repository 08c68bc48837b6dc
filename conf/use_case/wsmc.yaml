# Weighted set multi-cover: production before demand is known. Its defaults are in combination/.
build: unify_cli.use_cases.wsmc.problem:build
decide: unify_cli.use_cases.wsmc.problem:decide
rebuild: unify_cli.use_cases.wsmc.problem:rebuild
