# The `data` keys of every source of EMS days.
split: random  # or chronological, weeks (every fourth), months (see fold) or per-instance
fold: 1  # with split=months, the test months are those whose number leaves this remainder on division by 4
test_from: null  # a date, such as 2022-01-01: the test days are those from it on
noise: 0.01  # the deviation of a realisation, relative to its forecast
