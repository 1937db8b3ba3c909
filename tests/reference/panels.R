# Writes panels.json: each estimator from its definition, with lm and rq alone.
# From the top folder of the repository: Rscript tests/reference/panels.R
suppressMessages(library(quantreg))
options(warn = -1)
taus <- c(0.13, 0.47, 0.89)

# An unbalanced panel, with four to eight rows a man.
men <- read.csv("data/union_wages.csv")
men <- men[men$person < 1600 & men$year <= 1983 + men$person %% 5, ]
men$half <- 2 * men$person + (men$year - 1980 >= ave(men$year, men$person, FUN = length) %/% 2)
slopes <- c("union", "married")
whole <- c("factor(person)", "factor(year)")
apart <- outer(men$year, men$year, "-") * outer(men$person, men$person, "==")

# Errors that persist: fit their correlations to the residuals' mean squared changes.
correlations <- function(r, w) {
  changes <- outer(r, r, "-")[apart > 0]^2
  lag <- apart[apart > 0]
  man <- men$person[row(apart)[apart > 0]]
  counts <- ave(w, men$person)[row(apart)[apart > 0]]
  misses <- function(decay, share) lm.wfit(cbind(1 - share * decay^lag), changes, counts)$residuals
  best_of <- function(share_at) {
    grid <- data.frame(decay = seq(-0.9, 0.9, length.out = 360))
    grid$share <- sapply(grid$decay, share_at)
    grid[which.min(mapply(function(...) sum(counts * misses(...)^2), grid$decay, grid$share)), ]
  }
  best <- best_of(function(decay) {
    b <- coef(lm(changes ~ I(decay^lag), weights = counts))
    if (b[1] > 0) min(max(-b[2] / b[1], 0), 1) else 1
  })
  # The share is 1 unless that curve beats a flat one by 2.5 standard errors, over the men.
  flat <- changes - weighted.mean(changes, counts)
  gains <- rowsum(counts * flat * (flat - misses(best$decay, best$share)), man)
  if (sum(gains) <= 2.5 * sqrt(sum(gains^2))) best <- best_of(function(decay) 1)
  ifelse(apart != 0, best$share * best$decay^abs(apart), diag(nrow(men)))
}

moments <- function(w) {
  on <- function(y, ..., v = w) lm(reformulate(c(...), "y"), cbind(men, y = y, v = v), weights = v)
  gamma_of <- function(sizes) coef(on(sizes, slopes, whole))[slopes]
  location <- on(men$log_wage, slopes, whole)
  within <- sapply(slopes, function(x) resid(on(men[[x]], whole)))
  shares <- function(group) w / ave(w, men[[group]], FUN = sum)

  # The spread of each error less its group's weighted mean, given the errors' covariances.
  spreads <- function(group, V) {
    M <- diag(nrow(men)) - t(outer(men[[group]], men[[group]], "==") * shares(group))
    sqrt(rowSums((M %*% V) * M))
  }
  factors <- function(group, R) sqrt(1 - 1 / ave(w, men[[group]], FUN = length)) / spreads(group, R)
  # The weights v serve the effects of the scale, and the quantile.
  shift <- function(group, factors, v) {
    effects <- c(sprintf("factor(%s)", group), "factor(year)")
    r <- factors * resid(on(resid(location), effects))
    gamma <- gamma_of(abs(r))
    own <- drop(as.matrix(men[slopes]) %*% gamma)
    u <- r / pmax(own + fitted(on(abs(r) - own, effects, v = v)), 1e-12)
    below <- cumsum(v[order(u)]) / sum(v)
    outer(gamma, sort(u)[findInterval(taus - 1e-10, below) + 1])
  }
  # How the fitted gamma moves with the true one, by numerical differentiation.
  response <- function(group, R) apply(within, 2, function(x) {
    at <- function(gamma) spreads(group, R * outer(1 + gamma * x, 1 + gamma * x))
    gamma_of(factors(group, R) * (at(1e-5) - at(-1e-5)) / 2e-5)
  })

  jackknife <- function(f) 2 * f("person") - f("half")
  R <- correlations(resid(location), w)
  # Even weights aim at the jackknife's response to independent errors; these others at 1.
  wanted <- if (var(w) > 0) diag(2) else jackknife(function(g) response(g, diag(nrow(men))))
  stretch <- solve(jackknife(function(g) response(g, R)), wanted)
  corrected <- jackknife(function(g) shift(g, factors(g, R), ave(w, men$person)))
  shifts <- list(shift("person", 1, w), stretch %*% corrected)
  lapply(shifts, function(each) unname(coef(location)[slopes] + each))
}
even <- moments(rep(1, nrow(men)))
weighted <- moments(1 + 2 * men$union + men$year %% 3)

means <- function(x) ave(x, men$person)
years <- model.matrix(~ factor(year), men)[, -1]
# The means of 1981 to 1983 follow from the others: every man was seen in those years.
year_means <- apply(years, 2, means)[, -(1:3)]
model <- log_wage ~ union + married + years + means(union) + means(married) + year_means

# Inverse quantile regression, and the effects that a Wald test of gamma accepts.
savers <- read.csv("data/savings.csv")
trial <- function(alpha, tau) {
  rq(I(assets - alpha * member) ~ eligible + income + age + married, tau, savers, method = "fn")
}
iv <- sapply(taus, function(tau) {
  alpha <- uniroot(function(a) coef(trial(a, tau))[2], c(0, 40), tol = 1e-7)$root
  t_value <- function(a) coef(summary(trial(a, tau), se = "nid"))[2, 3]
  end <- function(t) uniroot(function(a) t_value(a) - t, c(0, 40), tol = 0.01)$root
  c(alpha, coef(trial(alpha, tau))[3], end(1.96), end(-1.96))
})

jsonlite::write_json(
  list(
    quantreg = as.character(packageVersion("quantreg")),
    taus = taus,
    uncorrected = list(even = even[[1]], weighted = weighted[[1]]),
    corrected = list(even = even[[2]], weighted = weighted[[2]]),
    cre_loss = rq(model, taus, men)$rho,
    iv = setNames(split(iv, row(iv)), c("member", "income", "lower", "upper"))
  ),
  "tests/reference/panels.json",
  digits = 10, auto_unbox = TRUE, pretty = TRUE
)
