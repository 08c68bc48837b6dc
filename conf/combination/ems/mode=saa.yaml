# @package _global_
scenarios: 4  # for every test day; the usual count takes four times as long
