# Predicts clicks on events such as
# {"id": "e1", "price": 9.5, "site": "news", "user": {"country": "DE"}, "query": "red shoes", "clicked": true}
name: quickstart
features:
  number: [price]
  category: [site, user.country]
  text: [query]
  cross: [[site, user.country]]
label:
  field: clicked
models:
  main: {kind: logistic}
  bayes: {kind: naive_bayes}
  segments: {kind: kmeans, k: 8}
kafka:
  brokers: localhost:9092
redis: redis://localhost:6379/0
