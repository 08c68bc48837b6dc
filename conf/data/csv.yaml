# Your own files, from data.path.
name: csv
