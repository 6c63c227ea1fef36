"""What each back end supports, and the tools that compile and run for it."""
