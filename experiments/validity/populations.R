# Exports the real populations of populations.py from R's packages: Rscript populations.R FOLDER
folder <- commandArgs(TRUE)[1]
dir.create(folder, recursive = TRUE, showWarnings = FALSE)
save <- function(rows, name) {
  write.csv(rows, file.path(folder, paste0(name, ".csv")), row.names = FALSE)
}

sets <- list(
  AER = c("CPS1988", "Fertility2", "NMES1988", "PSID1976"),
  carData = "Wells",
  ggplot2 = c("diamonds", "txhousing"),
  gmm = "Finance",
  MASS = "nlschools",
  modeldata = c("ames", "concrete"),
  nlme = "MathAchieve",
  sandwich = "InstInnovation"
)
for (package in names(sets)) {
  data(list = sets[[package]], package = package)
  for (name in sets[[package]]) save(get(name), name)
}
save(survival::nafld1, "nafld1")
save(survival::rotterdam, "rotterdam")
save(survival::flchain, "serum")
data(api, package = "survey")
save(apipop, "schools")
data(MelTemp, package = "quantreg")
save(data.frame(today = MelTemp[-1], yesterday = MelTemp[-length(MelTemp)]), "temperatures")
