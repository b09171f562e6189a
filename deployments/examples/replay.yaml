# Would a policy that keeps learning beat production? `ope replay` names the learner.
log: replay-log.csv
features: ["x*"]
time: time
