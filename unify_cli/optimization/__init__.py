"""PuLP to arrays, HiGHS, batches and chained stages. Knows no use case and no learning."""
