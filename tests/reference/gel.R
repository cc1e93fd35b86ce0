# Writes gel.json: gmm::gel's answers for tests/core/test_profile.py, and R's `precip` (McNeil 1977).
# From the repository's root: Rscript tests/reference/gel.R
suppressMessages(library(gmm))
set.seed(1)

symmetric <- function(theta, x) {
  u <- x[, 1] - theta[1]
  cbind(u, u^2 - theta[2], u^3)
}
instrumented <- function(theta, x) cbind(1, x[, 3], x[, 4]) * (x[, 1] - theta[1] - theta[2] * x[, 2])

solve_gel <- function(g, x, start) {
  fit <- gel(g, x, start, type = "EL", optfct = "nlminb", optlam = "nlminb")
  stopifnot(fit$conv_par == 0)
  # gel's denominators are 1 - lambda'g.
  list(x = x, theta = unname(coef(fit)), multiplier = -unname(fit$lambda), weights = c(fit$pt))
}

one_column <- list(rnorm(50, 2, 3), 5 + rt(50, 6), 1 + rgamma(50, 12))
z <- matrix(rnorm(100), 50)
shock <- rnorm(50)
x <- z %*% c(1, 0.5) + shock
columns <- round(cbind(1 + 2 * x + shock + rnorm(50), x, z), 3)

jsonlite::write_json(
  list(
    version = paste("gmm", packageVersion("gmm")),
    symmetric = lapply(one_column, function(x) {
      solve_gel(symmetric, matrix(round(x, 3)), c(mean(x), var(x)))
    }),
    instrumented = solve_gel(instrumented, columns, c(1, 2)),
    precip = unname(precip)
  ),
  "tests/reference/gel.json", auto_unbox = TRUE, digits = 13
)
