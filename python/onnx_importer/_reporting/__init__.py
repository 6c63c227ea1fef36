"""What the user is told: errors and diagnostics."""
