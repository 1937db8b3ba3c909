"""Linear algebra and array helpers that know nothing of quantiles."""
