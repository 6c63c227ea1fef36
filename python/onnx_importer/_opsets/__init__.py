"""Moving nodes between opsets and out of functions. Both prepare and legalize do that."""
