# A site's own files. The keys of single series, such as load.path and load.column, are in docs/files.md.
name: csv
path: null                   # the file with every series that has none of its own
timezone: null               # of the site, such as Europe/Zurich; needed where stamps have no UTC offset
has_pv: true
step_minutes: null           # by default the meter's finest
max_gap_minutes: 120         # shorter gaps are filled, and a longer one drops its day
prices_published_hour: null  # from this local hour on, tomorrow's prices are known; by default they never are
split: null                  # by default months with a peak charge, weeks with eight weeks of data, else chronological
validation_share: 0.14285714285714285  # one week in seven
noise: 0                     # added to the forecasts
