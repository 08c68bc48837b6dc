"""Environments and trainers. The only place that knows Stable-Baselines3."""
