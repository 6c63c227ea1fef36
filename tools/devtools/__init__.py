"""The code behind the scripts in tools/."""
