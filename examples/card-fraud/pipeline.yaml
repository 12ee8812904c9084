name: fraud
id: payment
features:
  number: [amount, distance_km]
  category: [merchant, online]
label:
  field: outcome
  classes: [genuine, fraud]
  topic: fraud.chargebacks
  time: at
  wait: 14d
  missing: genuine
  idle: 2d  # chargebacks are rare, so a quiet partition is normal
  prior: 0.005
  threshold: 0.1  # a missed fraud costs about nine times a needless review
