# A ranking of three slots, logged as a row per slot.
log: slates-log.csv
policies: {new: "probs:p_"}
features: ["x*"]
slate: slate
position: position
estimators: [sips, snsips, iips, sniips, rips, snrips, pseudo-inverse, cascade-dr]
