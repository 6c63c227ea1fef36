"""What the user chooses, and the thresholds that are fixed."""
