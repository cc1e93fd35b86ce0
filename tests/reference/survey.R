# Writes survey.json for tests/models/test_surveys.py and test_published.py: a simulated survey, its
# replicate weights, and what survey and glm make of them.
# From the repository's root: Rscript tests/reference/survey.R
suppressMessages({library(survey); library(quantreg)})
set.seed(1)

rows <- expand.grid(row = 1:8, psu = 1:2, stratum = 1:7)[, -1]
n <- nrow(rows)
rows$x <- round(rnorm(n), 4)
rows$y <- round(rows$x + rows$stratum / 4 + rep(rnorm(14, sd = 0.5), each = 8) + rnorm(n), 4)
rows$w <- round(runif(n, 20, 80), 3)
rows$ill <- rbinom(n, 1, plogis(rows$x))
rows$visits <- rpois(n, exp(rows$x / 2))
stratified <- svydesign(~psu, strata = ~stratum, weights = ~w, data = rows, nest = TRUE)
clustered <- svydesign(~I(2 * stratum + psu), weights = ~w, data = rows)

replicated <- function(design, type, mse = FALSE, ...) {
  made <- as.svrepdesign(design, type = type, mse = mse, ...)
  fit <- function(weights, data) coef(rq(y ~ x, 0.3, data[weights > 0, ], weights = weights[weights > 0]))
  list(factors = unname(as.matrix(weights(made, "replication"))), rscales = made$rscales,
       scale = made$scale, df = degf(made), cov = unname(vcov(withReplicates(made, fit))[, ]))
}
glm_fit <- function(formula, family, design = svydesign(~1, weights = ~1, data = rows)) {
  fit <- svyglm(formula, design, family = family, epsilon = 1e-14)
  list(coef = unname(coef(fit)), cov = unname(vcov(fit)))
}

found <- list(
  rows = as.list(rows),
  JK1 = replicated(clustered, "JK1"),
  JKn = replicated(stratified, "JKn", mse = TRUE),
  BRR = replicated(stratified, "BRR"),
  Fay = replicated(stratified, "Fay", mse = TRUE, fay.rho = 0.3),
  bootstrap = replicated(stratified, "subbootstrap", replicates = 12),
  total_cov = unname(vcov(svytotal(~x + y, stratified))[, ]),
  logit = glm_fit(ill ~ x, quasibinomial()),
  probit = glm_fit(ill ~ x, quasibinomial("probit")),
  poisson = glm_fit(visits ~ x, quasipoisson()),
  rates = glm_fit(visits ~ x + offset(log(stratum)), quasipoisson(), stratified)
)
as_json <- function(value) {
  if (is.list(value)) {
    paste0("{", paste0('"', names(value), '": ', sapply(value, as_json), collapse = ",\n"), "}")
  } else if (is.matrix(value)) {
    paste0("[", paste(apply(value, 1, as_json), collapse = ","), "]")
  } else {
    paste0("[", paste(sprintf("%.15g", value), collapse = ","), "]")
  }
}
writeLines(as_json(found), "tests/reference/survey.json")
