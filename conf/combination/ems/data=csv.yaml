# @package _global_
# Your own files describe a real site.
defaults:
  - override /plant: site
