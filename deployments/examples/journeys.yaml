# A customer's visits, logged as a row per visit. A coupon helps now, and hurts later.
# Without `episode` and `step`, the generous candidate seems the better one.
log: journeys-log.csv
policies: {generous: "probs:p_", never: "always:none"}
reward: order
features: [coupons_had, keenness]
episode: customer
step: visit
