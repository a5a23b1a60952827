"""The 80% interval of each metric, from the errors on measured runs that were left out of the fit."""
