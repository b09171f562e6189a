# The action is a price, and its propensity is a density.
log: prices-log.csv
continuous: true
action: price
propensity: density
reward: revenue
policies: {new: "column:proposed"}
features: ["x*"]
estimator: kernel-dr # accepts the bias of smoothing over nearby prices
