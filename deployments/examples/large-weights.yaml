# The logger seldom explored, so a few rows carry large weights.
log: large-weights-log.csv
policies: {new: "probs:p_"}
features: ["x*"]
# Without a parameter, each is tuned from the data.
estimators:
  - clipped-ips
  - clipped-dr
  - switch-dr
  - dros
  - subgaussian-ips
  - subgaussian-dr
  - log-smoothing
  - baseline-ips
  - cressie-read
  - density-ratio-ips
