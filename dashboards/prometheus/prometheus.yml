global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: stream-learner
    # By DNS, so that every replica of a role is found.
    dns_sd_configs:
      - names: [trainer, scorer, evaluator]
        type: A
        port: 9464
        refresh_interval: 10s
