# Writes splines.json: the bases of R's ns, on the rows that set their knots and on new ones.
# Run it from this folder.
library(splines)
set.seed(1)
samples <- list(
  smooth = round(rexp(25), 2), ties = c(rep(0, 4), rep(1, 6), rep(4, 8), rep(8, 5), 20, 38),
  floor = c(rep(0, 12), 1:13), both_ends = c(rep(0, 9), 1:7, rep(30, 9))
)
calls <- c(
  "ns(x, 4)", "ns(x, df=5)", "ns(x, 1)", "ns(x, 5, intercept=TRUE)", "ns(x, knots=c(2, 0.5))",
  "ns(x, knots=c(1.5), Boundary.knots=c(1, 2))"
)
new <- c(-3, 0.7, 2.5, 50)
cases <- lapply(samples, function(x) {
  bases <- lapply(calls, function(call) {
    basis <- suppressWarnings(eval(parse(text = call)))
    rbind(basis[c(1, 13, 19, 25), , drop = FALSE], predict(basis, new))
  })
  list(x = x, bases = setNames(bases, calls))
})
jsonlite::write_json(
  list(version = R.version.string, rows = c(0, 12, 18, 24), new = new, cases = cases),
  "splines.json", auto_unbox = TRUE, digits = 12
)
