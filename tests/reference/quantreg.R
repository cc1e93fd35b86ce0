# Writes quantreg.json: R's answers for tests/models/test_against_r.py.
# From the repository's root: Rscript tests/reference/quantreg.R
suppressMessages(library(quantreg))

models <- list(
  engel = "foodexp ~ income",
  grunfeld = "invest ~ value + capital",
  macrodata = "infl ~ unemp + tbilrate",
  stackloss = "stackloss ~ airflow + watertemp",
  statecrime = "violent ~ poverty + urban"
)
triples <- list(c(0.25, 0.5, 0.75), c(0.1, 0.6, 0.9), c(0.01, 0.4, 0.99))

# The value, NULL where R stops, and whether any fit on the way was one optimum of many.
attempt <- function(expression) {
  tie <- FALSE
  value <- withCallingHandlers(
    tryCatch(expression, error = function(e) NULL),
    warning = function(w) {
      tie <<- tie || grepl("nonunique", conditionMessage(w))
      invokeRestart("muffleWarning")
    }
  )
  list(value = unname(value), tie = tie)
}

one_level <- function(formula, data, tau) {
  fitted <- attempt(list(rq(formula, tau, data, weights = w)))
  fit <- fitted$value[[1]]
  loss <- function(model) sum(data$w * resid(model) * (tau - (resid(model) < 0)))
  constant <- suppressWarnings(rq(update(formula, . ~ 1), tau, data, weights = w))
  errors <- lapply(c(nid = "nid", ker = "ker", iid = "iid"), function(se) {
    attempt(coef(summary(fit, se = se))[, "Std. Error"])
  })
  list(
    tau = tau, coefficients = unname(coef(fit)), tie = fitted$tie, loss = loss(fit),
    pseudo_r2 = 1 - loss(fit) / loss(constant), errors = errors,
    ker_pvalues = attempt(coef(summary(fit, se = "ker"))[, 4])$value
  )
}

equal_slopes <- function(formula, data, taus) {
  lapply(c(nid = "nid", ker = "ker"), function(se) {
    attempt({
      fit <- rq(formula, taus, data, weights = w)
      joint <- anova(fit, se = se)$table
      first <- anova(fit, se = se, joint = FALSE)$table[1, ]
      as.matrix(rbind(joint, first)[, c("Tn", "ndf", "ddf", "pvalue")])
    })
  })
}

cases <- list()
for (name in names(models)) for (weighted in c(FALSE, TRUE)) for (taus in triples) {
  folder <- if (name == "engel") "jaxqr/datasets" else "tests/reference/data"
  data <- read.csv(file.path(folder, paste0(name, ".csv")))
  data$w <- if (weighted) 0.5 + 2 * ((seq_len(nrow(data)) * sqrt(2)) %% 1) else 1
  formula <- as.formula(models[[name]])
  cases[[length(cases) + 1]] <- list(
    data = name, formula = models[[name]], weighted = weighted, taus = taus,
    levels = lapply(taus, function(tau) one_level(formula, data, tau)),
    equal_slopes = equal_slopes(formula, data, taus)
  )
}

engel <- read.csv("jaxqr/datasets/engel.csv")
bands <- lapply(triples[[1]], function(tau) {
  fit <- rq(foodexp ~ income, tau, engel)
  unname(predict(fit, data.frame(income = c(500, 2000)), interval = "confidence", se = "nid"))
})
set.seed(1)
boot <- summary(rq(foodexp ~ income, 0.5, engel), se = "boot", R = 20000)

jsonlite::write_json(
  list(
    quantreg = as.character(packageVersion("quantreg")), cases = cases, engel_bands = bands,
    engel_boot_errors = unname(coef(boot)[, "Std. Error"])
  ),
  "tests/reference/quantreg.json", digits = I(13), auto_unbox = TRUE, null = "null"
)
