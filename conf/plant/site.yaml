# EMS only: a battery with losses behind a meter, in physical units.
name: site
