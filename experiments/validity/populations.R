# Exports three real populations for populations.py: Rscript populations.R FOLDER
folder <- commandArgs(TRUE)[1]
dir.create(folder, recursive = TRUE, showWarnings = FALSE)
save <- function(rows, name) write.csv(rows, file.path(folder, paste0(name, ".csv")))

data(api, package = "survey")
save(apipop, "schools")
save(survival::flchain, "serum")
data(MelTemp, package = "quantreg")
save(data.frame(today = MelTemp[-1], yesterday = MelTemp[-length(MelTemp)]), "temperatures")
