# A thousand items are too many to weigh one by one, so weigh their categories.
log: embeddings-log.csv
policies: {new: "column:pick"}
features: ["x*"]
action_features: embeddings-items.csv
embedding: category
loggers: {production: uniform} # leave out if unknown: the weights are then fitted
estimators: [mips]
estimator: mdr # assumes that an item's category is all that matters
