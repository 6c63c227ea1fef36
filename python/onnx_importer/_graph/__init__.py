"""The graph that inference, legalization and emission work on."""
