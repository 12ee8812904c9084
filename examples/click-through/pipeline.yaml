name: ctr
features:
  number: [price, position]
  category: [site, country]
  cross: [[site, country]]
label:
  field: clicked
  topic: ctr.clicks
  time: time
  wait: 30m
  missing: false  # no click means no
  prior: 0.02
  keep_negatives: 0.25
