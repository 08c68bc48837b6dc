# The reward is minus the real cost, with these changes. None of them alters which policy is best.
shaped: true  # relative to doing nothing, with the change in the state's value, and scaled to about 1
delayed: false  # pay all of it at the last step
failure: null  # the price of a broken constraint; null lets it grow with the steps left
