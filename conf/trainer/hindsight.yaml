# EMS only: fits each tranche's value to what it turned out to be worth.
name: hindsight
