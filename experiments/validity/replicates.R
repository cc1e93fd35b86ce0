# Exports survey's samples of schools with replicate weights, and the errors that withReplicates
# gives round rq, for surveys.py: Rscript replicates.R FOLDER
suppressMessages({library(survey); library(quantreg)})
folder <- commandArgs(TRUE)[1]
dir.create(folder, recursive = TRUE, showWarnings = FALSE)
set.seed(1)
data(api)

apiclus2 <- subset(apiclus2, !is.na(enroll))
# Half-samples need two units in each stratum.
paired <- transform(apistrat, pair = (rank(meals, ties.method = "first") - 1) %/% 10, half = 1:2)
designs <- list(
  apiclus1 = svydesign(~dnum, weights = ~pw, data = apiclus1),
  apiclus2 = svydesign(~dnum, weights = ~pw, data = apiclus2),
  apistrat = svydesign(~1, strata = ~stype, weights = ~pw, data = apistrat),
  paired = svydesign(~half, strata = ~pair, weights = ~pw, data = paired, nest = TRUE)
)
cases <- data.frame(
  data = c("apiclus1", "apistrat", "apiclus2", "paired", "paired"),
  type = c("JK1", "JKn", "bootstrap", "BRR", "Fay"),
  mse = c(FALSE, TRUE, FALSE, FALSE, TRUE)
)
fit <- function(w, data) {
  coef(rq(api00 ~ meals + ell + log(enroll), 0.37, data[w > 0, ], weights = w[w > 0]))
}
in_full <- function(values) paste(sprintf("%.15g", values), collapse = " ")

for (j in seq_len(nrow(cases))) {
  type <- sub("^bootstrap", "subbootstrap", cases$type[j])
  made <- as.svrepdesign(designs[[cases$data[j]]], type, fay.rho = 0.3 * (type == "Fay"),
                         mse = cases$mse[j])
  rows <- cbind(made$variables[c("api00", "meals", "ell", "enroll", "pw")],
                rep = unname(weights(made, "analysis")))
  write.csv(rows, file.path(folder, sprintf("replicates-%d.csv", j)), row.names = FALSE)
  cases[j, c("number", "rscales", "errors")] <-
    list(j, in_full(made$rscales), in_full(SE(withReplicates(made, fit))))
}
write.csv(cases, file.path(folder, "replicates.csv"), row.names = FALSE)
