"""Moving nodes between opsets. Both prepare and legalize do that."""
