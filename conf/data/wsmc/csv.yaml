# Your own history and sets. The keys that settle a file's format are in docs/files.md.
name: csv
path: ???         # the history: a row per period, with features and demand_ columns
sets: ???         # a row per set, or the OR-Library format
ignore: []        # columns of the history that are not features
sets_sheet: null  # the sheet with the sets, where a workbook has several that could be it
