# Two policies wrote the log.
log: loggers-log.csv
policies: {new: "probs:p_"}
features: ["x*"]
logger: logger
loggers: {near: "probs:near_", far: "probs:far_"}
estimators: [naive-ips, naive-dr, balanced-ips, weighted-ips, weighted-dr]
