# R's side of everyday.py. Usage: Rscript everyday.R <job> <folder>
suppressMessages(library(quantreg))
options(warn = -1)
job <- commandArgs(TRUE)[1]
folder <- commandArgs(TRUE)[2]
plan <- jsonlite::fromJSON(file.path(folder, "everyday.json"), simplifyVector = FALSE)
people <- read.csv(file.path(folder, "people.csv"))
tiny <- readBin(file.path(folder, "tiny.bin"), "double", plan$loops * 90 * 3)
tiny <- array(tiny, c(3, 90, plan$loops), list(c("a", "b", "y"), NULL, NULL))
frames <- lapply(seq_len(plan$loops), function(s) as.data.frame(t(tiny[, , s])))
arrays <- lapply(frames, function(frame) list(X = as.matrix(frame[1:2]), y = frame$y))

one_model <- function(model) {
  fit <- rq(as.formula(paste("wage ~", model$terms)), model$tau, people[seq_len(model$rows), ])
  capture.output(print(summary(fit)))
  fit$rho
}

start <- Sys.time()
losses <- switch(job,
  models = sapply(plan$models, one_model),
  `loop-arrays` = sapply(arrays, function(sample) rq(sample$y ~ sample$X)$rho),
  `loop-formula` = sapply(frames, function(frame) rq(y ~ a + b, data = frame)$rho)
)
seconds <- as.numeric(Sys.time() - start, units = "secs")
cat(jsonlite::toJSON(list(seconds = seconds, losses = losses), digits = NA, auto_unbox = TRUE))
