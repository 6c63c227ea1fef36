"""What each operator means, in terms of simpler ones. Nothing here names a back end."""
