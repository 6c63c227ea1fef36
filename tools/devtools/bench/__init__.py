"""The benchmark: what an import costs, and what its form costs the compiler and the run."""
