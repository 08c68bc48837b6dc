"""Weighted set multi-cover: produce sets of products before their demand is known."""
