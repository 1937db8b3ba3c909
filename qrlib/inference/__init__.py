"""Standard errors, intervals and tests: arrays in, an `Uncertainty` out.

================  ==============================================================
`estimation`      what a model supplies, and the one route to its intervals
`methods`         the options of ``summary``, and the method that they select
`sample`          the rows of a fit, in well-conditioned coordinates
`inverses`        inverses of their cross-products, quick with a large factor
`absorbed`        the same, for a fit with effects after a ``|``
`targets`         the sums of those effects that a band needs
`unit_quantiles`  the average of short units' quantiles, without its bias
`changes`         the squared changes within units, at each lag
`persistence`     how a unit's errors persist over its periods
`cautions`        which coefficients the data can give an interval for
`groups`          the rows that alone decide some of them, in any coding
`robust`          the default: a sandwich that allows for an approximate formula
`linearised`      the same for a fit that is not linear
`spread`          its standard errors, read off the score
`joint`           its test of several restrictions
`ties`            rounded responses and counts
`two_way`         clusters in two ways
`density`         estimates of the response's density at the fitted quantile
`sandwich`        the classical covariances, built from those densities
`influence`       the covariance of any estimates, given each row's influence
`score_test`      the score statistic of one estimate, as the fit moves on a line
`score`           intervals that invert that test
`rank`            intervals that invert the rank test exactly
`pieces`          confidence sets that are not one interval
`resampling`      seeded resamples, spread over workers
`uncertainty`     the result that every method returns, and its Wald test
================  ==============================================================
"""
