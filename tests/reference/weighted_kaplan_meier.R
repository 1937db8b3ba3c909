# Writes weighted_kaplan_meier.json. From the top folder of the repository:
# Rscript tests/reference/weighted_kaplan_meier.R
library(survival)
uis <- read.csv("data/uis.csv")
taus <- 1:15 / 20 - 0.001
curves <- survfit(Surv(time, relapsed) ~ long_treatment, uis, weights = exp(age / 7))
jsonlite::write_json(
  list(
    survival = as.character(packageVersion("survival")),
    taus = taus,
    quantiles = unname(quantile(curves, taus, conf.int = FALSE)),
    highest = 1 - curves$surv[cumsum(curves$strata)]
  ),
  "tests/reference/weighted_kaplan_meier.json",
  digits = 10, auto_unbox = TRUE, pretty = TRUE
)
