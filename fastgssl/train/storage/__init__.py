"""The folder of a run: its model, checkpoint and results."""
