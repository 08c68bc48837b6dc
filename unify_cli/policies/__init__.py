"""The modes, the baselines, the network and the saved policy. Each policy is derived from the problem alone."""
