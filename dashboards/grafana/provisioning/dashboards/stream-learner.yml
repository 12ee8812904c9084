apiVersion: 1
providers:
  - name: stream-learner
    type: file
    options: {path: /etc/grafana/dashboards}
