# Two policies wrote the log, each on a random share of the traffic.
log: loggers-log.csv
policies: {new: "probs:p_"}
features: ["x*"]
logger: logger
loggers: {near: "probs:near_", far: "probs:far_"}
estimator: balanced-dr
estimators: [naive-ips, naive-dr, balanced-ips, weighted-ips, weighted-dr]
