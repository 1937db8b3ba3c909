"""Getting close to the optimum. These change the time taken, never the answer."""
