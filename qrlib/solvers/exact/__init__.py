"""The exact finish: simplex steps, until the dual proves a vertex optimal."""
