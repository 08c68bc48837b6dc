# EMS only: the authors' days, from the folder data.dir.
name: paper
