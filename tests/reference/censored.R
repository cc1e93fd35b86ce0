# Writes censored.json: three data sets, and quantreg's Portnoy estimates with their bootstrap errors.
# uis comes with quantreg (Hosmer and Lemeshow 1999), and veteran and lung with survival.
library(quantreg)
library(survival)
data(uis)
sets <- list(
  uis = with(uis, data.frame(y = log(TIME), event = CENSOR, ND1, ND2, IV3, TREAT, FRAC, RACE, AGE,
                             SITE, AGE_SITE = AGE * SITE)),
  veteran = with(veteran, data.frame(y = log(time), event = status, trt, karno, age)),
  lung = na.omit(with(lung, data.frame(y = log(time), event = status - 1, age, sex, ph.ecog)))
)
taus <- c(0.25, 0.5, 0.75)
found <- lapply(sets, function(rows) {
  set.seed(1)
  fit <- crq(Surv(y, event) ~ ., data = rows, method = "Portnoy")
  tables <- lapply(summary(fit, taus, R = 200), function(each) each$coefficients)
  list(rows = as.list(rows), estimates = sapply(tables, function(t) t[, 1]),
       errors = sapply(tables, function(t) t[, 4]), last = max(fit$sol[1, ]))
})
jsonlite::write_json(found, "censored.json", digits = 8)
