"""Many fits that lie near each other: under other weights, or at every level."""
