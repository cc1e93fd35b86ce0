# Writes quantile.json: R's nine sample quantiles. Run it from this folder.
set.seed(1)
samples <- list(
  one = 3.5, two = c(2, -1), ties = c(1, 1, 1, 2, 2, 5, 5, 5, 5, 9),
  infinite = c(-Inf, 0, 1, 2, 3, 4, 5, 6, 7, Inf),
  normal_49 = round(rnorm(49), 3), normal_100 = round(rnorm(100), 3)
)
# n·p is whole or half only up to rounding, from below and from above: 49 · (1/49), 100 · 0.07.
probs <- unique(c(
  0, 1, 1e-300, 1 - 2^-53, (1:9) / 10, seq(0.1, 0.9, 0.1), 1 / 3, 2 / 3, 1 / 9, 8 / 9, 1 / 11,
  c(1, 2, 4, 8, 27) / 49, c(1, 3, 27, 53) / 98, 0.05, 0.15, 0.35, 0.95,
  0.07, 0.14, 0.28, 0.29, 0.55, 0.57, 0.58, 0.035, 0.145, 0.275, 0.285, 0.545, 0.565, 0.575
))
exact <- function(x) paste(sprintf("%.17g", x), collapse = " ")
cases <- lapply(samples, function(x) {
  list(x = exact(x), types = sapply(1:9, function(type) exact(quantile(x, probs, type = type))))
})
jsonlite::write_json(
  list(version = R.version.string, probs = exact(probs), cases = cases),
  "quantile.json", auto_unbox = TRUE, pretty = TRUE
)
