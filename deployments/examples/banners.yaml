# Which banner should each visitor see?
log: banners-log.csv
action: banner
reward: click
policies:
  personal: "probs:p_"
  always_sale: "always:sale"
  no_banner: "always:none"
features: [age, device, basket]
unit: visitor_id
segment: device
time: time
