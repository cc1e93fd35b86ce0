# R's sides of the fitting tasks. It answers one line for each that it reads:
#   "load <method> <folder>" prepares a method, "collect" frees memory off the clock,
#   and "call" runs the method and gives wall and CPU seconds.
suppressMessages({
  library(quantreg)
  library(conquer)
})

smoothed <- function(task, X, y, ...) {
  function() {
    ci <- if (task$draws > 0) "bootstrap" else "none"
    fit <- conquer(X, y, task$taus, "logistic", h = task$bandwidth, ci = ci, B = task$draws, ...)
    if (task$draws > 0) (fit$normCI[, 2] - fit$coeff) / qnorm(0.975) else fit$coeff
  }
}

by_level <- function(task, fit) function() sapply(task$taus, function(tau) fit(tau)$coefficients)

# What a method needs beyond X and y, such as a stacked design, is built off the clock.
prepare <- function(method, task, X, y) {
  Z <- cbind(1, X)
  taus <- task$taus
  switch(method,
    fn = by_level(task, function(tau) rq.fit.fnb(Z, y, tau, rhs = (1 - tau) * colSums(Z))),
    pfn = by_level(task, function(tau) rq.fit.pfn(Z, y, tau)),
    pfnb = function() rq.fit.pfnb(Z, y, taus)$coefficients,
    qfnb = function() rq.fit.qfnb(Z, y, taus)$coefficients,
    ppro = function() rq.fit.ppro(Z, y, taus)$coefficients,
    pwxy = function() {
      start <- rq.fit.pfnb(Z, y, taus)$coefficients
      apply(boot.rq.pwxy(Z, y, taus, start, R = task$draws)$B, 2, sd)
    },
    xy = function() apply(boot.rq(Z, y, taus, R = task$draws)$B, 2, sd),
    stacked = {
      K <- length(taus)
      stacked <- cbind(diag(K) %x% rep(1, task$n), X[rep(seq_len(task$n), K), ])
      rhs <- c((1 - taus) * task$n, sum(1 - taus) * colSums(X))
      function() rq.fit.fnb(stacked, rep(y, K), rhs = rhs)$coefficients
    },
    conquer = smoothed(task, X, y),
    conquer_tight = smoothed(task, X, y, tol = 1e-6)
  )
}

obey <- function(line) {
  if (line == "collect") return(gc()[1:2])
  if (line == "call") {
    cpu <- sum(proc.time()[1:2])
    start <- Sys.time()
    answer <- suppressWarnings(run())
    seconds <- c(as.numeric(Sys.time() - start, units = "secs"), sum(proc.time()[1:2]) - cpu)
    writeBin(as.numeric(answer), file.path(folder, "answer.bin"))
    return(seconds)
  }
  folder <<- sub("^load \\S+ ", "", line)
  task <- jsonlite::fromJSON(file.path(folder, "task.json"))
  values <- readBin(file.path(folder, "X.bin"), "double", task$n * task$p)
  X <- matrix(values, task$n, task$p, byrow = TRUE)
  y <- readBin(file.path(folder, "y.bin"), "double", task$n)
  set.seed(1)
  run <<- prepare(strsplit(line, " ")[[1]][2], task, X, y)
  c(0, 0)
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  reply <- tryCatch(obey(line), error = function(error) gsub("\n", " ", conditionMessage(error)))
  cat("\nreply", reply, "\n")
  flush(stdout())
}
