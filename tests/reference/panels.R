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

# Each pair of a man's rows, and what effects of the rows leave of a value for each pair.
first <- row(apart)[apart > 0]
second <- col(apart)[apart > 0]
lag <- apart[apart > 0]
man <- men$person[first]
by_row <- qr(outer(first, seq_len(nrow(men)), "==") + outer(second, seq_len(nrow(men)), "=="))
net <- function(values) qr.resid(by_row, values) + ave(values, man)
lags <- model.matrix(~ 0 + factor(lag))
by_lag <- apply(lags, 2, net)

# Errors that persist: fit their correlations to the residuals' squared changes.
correlations <- function(r, w, scales = rep(1, nrow(men))) {
  changes <- net((r[first] - r[second])^2)
  counts <- ave(w, men$person)[first]
  products <- scales[first] * scales[second] / ave(scales^2, men$person)[first]
  shared <- lm.wfit(by_lag, apply(products * lags, 2, net), counts)
  shared <- by_lag %*% coef(shared)
  shown <- function(decay) drop(shared %*% decay^seq_len(max(lag)))
  misses <- function(decay, share) lm.wfit(cbind(1 - share * shown(decay)), changes, counts)$residuals
  best_of <- function(share_at) {
    grid <- data.frame(decay = seq(-0.9, 0.9, length.out = 360))
    grid$share <- sapply(grid$decay, share_at)
    grid[which.min(mapply(function(...) sum(counts * misses(...)^2), grid$decay, grid$share)), ]
  }
  best <- best_of(function(decay) {
    b <- coef(lm(changes ~ shown(decay), weights = counts))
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
  effects_of <- function(group) c(sprintf("factor(%s)", group), "factor(year)")
  residuals_in <- function(group) resid(on(resid(location), effects_of(group)))
  # The weights v serve the effects of the scale, and the quantile.
  shift <- function(group, factors, v) {
    r <- factors * residuals_in(group)
    gamma <- gamma_of(abs(r))
    own <- drop(as.matrix(men[slopes]) %*% gamma)
    u <- r / pmax(own + fitted(on(abs(r) - own, effects_of(group), v = v)), 1e-12)
    below <- cumsum(v[order(u)]) / sum(v)
    outer(gamma, sort(u)[findInterval(taus - 1e-10, below) + 1])
  }
  # The spreads under scales of 1 + x, and their derivative by numerical differentiation.
  scaled <- function(group, R, x) spreads(group, R * outer(1 + x, 1 + x))
  growth <- function(group, R, x) (scaled(group, R, 1e-5 * x) - scaled(group, R, -1e-5 * x)) / 2e-5
  # How the fitted gamma moves with the true one, and what that fails to foresee at x.
  response <- function(group, R) apply(within, 2, function(x) gamma_of(factors(group, R) * growth(group, R, x)))
  beyond <- function(group, R, x) {
    gamma_of(factors(group, R) * (scaled(group, R, x) - spreads(group, R) - growth(group, R, x)))
  }
  sizes_under <- function(R) abs(resid(location)) / spreads("person", R)

  # A first round gives the scales within a man, by covariates and by years. A second uses them.
  R <- correlations(resid(location), w)
  sizes <- sizes_under(R) / weighted.mean(sizes_under(R), w)
  patterns <- cbind(within %*% gamma_of(sizes), resid(on(fitted(on(sizes, whole)), whole[1])))
  restored <- apply(patterns, 2, function(x) {
    x * sum(w * x^2) / sum(w * x * growth("person", R, x) / spreads("person", R))
  })
  R <- correlations(resid(location), w, 1 + rowSums(restored))

  jackknife <- function(f) 2 * f("person") - f("half")
  # Even weights aim at the jackknife's response to independent errors; these others at 1.
  wanted <- if (var(w) > 0) diag(2) else jackknife(function(g) response(g, diag(nrow(men))))
  stretch <- solve(jackknife(function(g) response(g, R)), wanted)
  corrected <- stretch %*% jackknife(function(g) shift(g, factors(g, R), ave(w, men$person)))

  # The true gamma is t times the fitted one, and has t^2 times its bias.
  gamma <- stretch %*% jackknife(function(g) gamma_of(abs(factors(g, R) * residuals_in(g))))
  x <- drop(within %*% gamma) / weighted.mean(sizes_under(R), w)
  bias <- stretch %*% jackknife(function(g) beyond(g, R, x) - beyond(g, diag(nrow(men)), x))
  along <- function(slopes) coef(lm(within %*% slopes ~ 0 + x, weights = w))
  t <- uniroot(function(t) t + t^2 * along(bias) - 1, c(0, 2), tol = 1e-12)$root
  corrected <- corrected - t^2 * bias %*% along(corrected)
  shifts <- list(shift("person", 1, w), corrected)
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
