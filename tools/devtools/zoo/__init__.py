"""The model zoo: small exports of real architectures, and published models."""
