# The paper's study as an R user would write it: exact fits by quantreg on the stacked design,
# on two processes. Usage: Rscript study.R <replicates a cell> <output.json>
suppressMessages(library(quantreg))
arguments <- commandArgs(trailingOnly = TRUE)
N <- 5000
M <- 200
K <- 19
taus <- (1:K) / (K + 1)
root <- chol(matrix(c(1, 0.6, 0.6, 1), 2))

composite <- function(X, y, w) {
  n <- length(y)
  w <- w * n / sum(w)
  rows <- rep(seq_len(n), K)
  design <- cbind(matrix(0, n * K, K), (X * w)[rows, ])
  design[cbind(seq_len(n * K), rep(seq_len(K), each = n))] <- w
  rhs <- c((1 - taus) * n, sum(1 - taus) * colSums(X * w))
  rq.fit.fnb(design, (y * w)[rows], rhs = rhs)$coefficients
}

# Damped Newton steps on the dual. NULL where no weights exist.
el_weights <- function(g, counts) {
  base <- counts / sum(counts)
  z <- rep(1, nrow(g))
  for (step in 1:40) {
    gradient <- crossprod(g, base / z)
    move <- tryCatch(solve(crossprod(g * (sqrt(base) / z)), gradient), error = function(e) NULL)
    if (is.null(move)) break
    if (sum(gradient * move) < 1e-18) return(if (abs(sum(base / z) - 1) < 1e-6) base / z)
    change <- drop(g %*% move)
    while (any(z + change < z / 10)) change <- change / 2
    z <- z + change
  }
  NULL
}

one_replicate <- function(error, n) {
  Z <- cbind(1, matrix(rnorm(2 * N), N) %*% root)
  y <- drop(Z %*% c(0, 1, 2)) + if (error == "normal") rnorm(N) else rt(N, 2)
  outside <- .lm.fit(Z, y)
  bread <- solve(crossprod(Z))
  spread <- chol(bread %*% crossprod(Z * outside$residuals) %*% bread)
  Z <- Z[1:n, ]
  y <- y[1:n]
  aided <- function(counts, phi) {
    kept <- counts > 0
    g <- Z[kept, ] * drop(y[kept] - Z[kept, ] %*% phi)
    w <- el_weights(g, counts[kept])
    if (is.null(w)) return(NULL)
    list(X = Z[kept, -1], y = y[kept], g = g, w = w, fit = composite(Z[kept, -1], y[kept], w))
  }
  draws <- lapply(1:M, function(m) {
    aided(tabulate(sample.int(n, n, TRUE), n), outside$coefficients + drop(rnorm(3) %*% spread))
  })
  draws <- Filter(Negate(is.null), draws)
  slopes <- vapply(draws, function(draw) draw$fit[K + 1:2], numeric(2))
  list(
    plain = composite(Z[, -1], y, rep(1, n))[K + 1:2],
    aided = aided(rep(1, n), outside$coefficients)$fit[K + 1:2],
    interval = apply(slopes, 1, quantile, c(0.025, 0.975)),
    solved = length(draws),
    sample = head(draws, 1)
  )
}

# Replicates vary fastest, so each process gets half of every cell.
jobs <- expand.grid(
  replicate = seq_len(as.integer(arguments[1])), n = c(30, 60, 100), error = c("normal", "t2")
)
start <- Sys.time()
results <- parallel::mclapply(seq_len(nrow(jobs)), mc.cores = 2, function(job) {
  set.seed(job)
  one_replicate(jobs$error[job], jobs$n[job])
})
seconds <- as.numeric(Sys.time() - start, units = "secs")
jsonlite::write_json(
  list(
    seconds = seconds,
    solved = mean(sapply(results, `[[`, "solved")) / M,
    samples = do.call(c, lapply(results[jobs$replicate == 1], `[[`, "sample"))
  ),
  arguments[2], digits = NA, auto_unbox = TRUE
)
