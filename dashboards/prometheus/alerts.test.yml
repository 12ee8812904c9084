# promtool test rules alerts.test.yml
# In each case the alert fires for the pipeline `bad`, and not for `fine`. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - name: AucFell  # a challenger's fall is no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_model_answering{pipeline="bad", model="main"}', values: 1x90}
      - {series: 'stream_learner_model_answering{pipeline="fine", model="main"}', values: 1x90}
      - {series: 'stream_learner_rolling_auc{pipeline="bad", model="main", stage="served"}', values: 0.85x60 0.7x30}
      - {series: 'stream_learner_rolling_auc{pipeline="fine", model="main", stage="served"}', values: 0.85x60 0.83x30}
      - {series: 'stream_learner_rolling_auc{pipeline="fine", model="other", stage="served"}', values: 0.85x60 0.5x30}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="AucFell", alertstate="firing"})
        eval_time: 75m
        exp_samples: [{labels: '{pipeline="bad", severity="critical"}', value: 1}]
  - name: CalibrationOff
    interval: 1m
    input_series:
      - {series: 'stream_learner_model_answering{pipeline="bad", model="main"}', values: 1x90}
      - {series: 'stream_learner_model_answering{pipeline="fine", model="main"}', values: 1x90}
      - {series: 'stream_learner_rolling_auc{pipeline="bad", model="main", stage="served"}', values: 0.8x60}
      - {series: 'stream_learner_rolling_auc{pipeline="fine", model="main", stage="served"}', values: 0.8x60}
      - {series: 'stream_learner_rolling_predicted_over_actual{pipeline="bad", model="main", stage="served"}', values: 1.5x60}
      - {series: 'stream_learner_rolling_predicted_over_actual{pipeline="fine", model="main", stage="served"}', values: 1.1x60}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="CalibrationOff", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: LossDrift  # old drift is no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_model_answering{pipeline="bad", model="main"}', values: 1x90}
      - {series: 'stream_learner_model_answering{pipeline="fine", model="main"}', values: 1x90}
      - {series: 'stream_learner_drift_age_seconds{pipeline="bad", kind="loss", subject="main"}', values: 0+60x10}
      - {series: 'stream_learner_drift_age_seconds{pipeline="fine", kind="loss", subject="main"}', values: 3600+60x10}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="LossDrift", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: InputDrift
    interval: 1m
    input_series:
      - {series: 'stream_learner_drift_age_seconds{pipeline="bad", kind="input", subject="price"}', values: 0+60x10}
      - {series: 'stream_learner_drift_age_seconds{pipeline="fine", kind="input", subject="price"}', values: 3600+60x10}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="InputDrift", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{pipeline="bad", kind="input", subject="price", severity="info"}', value: 1}]
  - name: EventsRejected
    interval: 1m
    input_series:
      - {series: 'stream_learner_events_total{pipeline="bad", role="scorer", outcome="predicted"}', values: 0+100x20}
      - {series: 'stream_learner_events_total{pipeline="fine", role="scorer", outcome="predicted"}', values: 0+100x20}
      - {series: 'stream_learner_events_total{pipeline="bad", role="scorer", outcome="rejected"}', values: 0+10x20}
      - {series: 'stream_learner_events_total{pipeline="fine", role="scorer", outcome="rejected"}', values: 0+1x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="EventsRejected", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: LabelsUnusable
    interval: 1m
    input_series:
      - {series: 'stream_learner_events_total{pipeline="bad", role="trainer", outcome="learned"}', values: 0+100x20}
      - {series: 'stream_learner_events_total{pipeline="fine", role="trainer", outcome="learned"}', values: 0+100x20}
      - {series: 'stream_learner_events_total{pipeline="bad", role="trainer", outcome="bad_label"}', values: 0+10x20}
      - {series: 'stream_learner_events_total{pipeline="fine", role="trainer", outcome="bad_label"}', values: 0+1x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="LabelsUnusable", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: NothingLearned
    interval: 1m
    input_series:
      - {series: 'stream_learner_events_total{pipeline="bad", role="trainer", outcome="learned"}', values: 0x30}
      - {series: 'stream_learner_events_total{pipeline="fine", role="trainer", outcome="learned"}', values: 0+1x30}
      - {series: 'stream_learner_events_total{pipeline="bad", role="trainer", outcome="unlabelled"}', values: 0+100x30}
      - {series: 'stream_learner_events_total{pipeline="fine", role="trainer", outcome="unlabelled"}', values: 0+100x30}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="NothingLearned", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: FieldAbsent
    interval: 1m
    input_series:
      - {series: 'stream_learner_events_total{pipeline="bad", role="scorer", outcome="predicted"}', values: 0+100x50}
      - {series: 'stream_learner_events_total{pipeline="fine", role="scorer", outcome="predicted"}', values: 0+100x50}
      - {series: 'stream_learner_missing_values_total{pipeline="bad", role="scorer", field="price"}', values: 0x10 0+100x40}
      - {series: 'stream_learner_missing_values_total{pipeline="fine", role="scorer", field="price"}', values: 0+90x50}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="FieldAbsent", alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{pipeline="bad", field="price", severity="warning"}', value: 1}]
  - name: OneClass  # unlabelled events beside both classes are no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_rolling_calibration_error{pipeline="bad", model="main", stage="prequential"}', values: 0x40}
      - {series: 'stream_learner_rolling_calibration_error{pipeline="fine", model="main", stage="prequential"}', values: 0x40}
      - {series: 'stream_learner_rolling_auc{pipeline="fine", model="main", stage="prequential"}', values: 0.8x40}
      - {series: 'stream_learner_events_total{pipeline="bad", role="trainer", outcome="unlabelled"}', values: 0+100x40}
      - {series: 'stream_learner_events_total{pipeline="fine", role="trainer", outcome="unlabelled"}', values: 0+100x40}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OneClass", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{pipeline="bad", severity="critical"}', value: 1}]
  - name: TableFull
    interval: 1m
    input_series:
      - {series: 'stream_learner_table_load_ratio{pipeline="bad", role="trainer", model="main"}', values: 0.9x30}
      - {series: 'stream_learner_table_load_ratio{pipeline="fine", role="trainer", model="main"}', values: 0.2x30}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="TableFull", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: LabelsSilent
    interval: 1m
    input_series:
      - {series: 'stream_learner_labels_overdue_seconds{pipeline="bad", role="trainer"}', values: 0+60x20}
      - {series: 'stream_learner_labels_overdue_seconds{pipeline="fine", role="trainer"}', values: 20x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="LabelsSilent", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pipeline="bad", severity="critical"}', value: 1}]
  - name: LabelPartitionIdle
    interval: 1m
    input_series:
      - {series: 'stream_learner_label_partitions_idle{pipeline="bad", role="trainer"}', values: 1x20}
      - {series: 'stream_learner_label_partitions_idle{pipeline="fine", role="trainer"}', values: 0x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="LabelPartitionIdle", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{pipeline="bad", severity="warning"}', value: 1}]
  - name: LagGrowing  # events that wait for labels are no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_lag_events{pipeline="bad", role="trainer"}', values: 0+5000x30}
      - {series: 'stream_learner_lag_events{pipeline="fine", role="trainer"}', values: 0+5000x30}
      - {series: 'stream_learner_join_lag_seconds{pipeline="fine", role="trainer"}', values: 1x30}
      - {series: 'stream_learner_lag_events{pipeline="fine", role="scorer"}', values: 900000-5000x30}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="LagGrowing", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{pipeline="bad", role="trainer", severity="warning"}', value: 1}]
  - name: CheckpointOld  # an idle stream is no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_model_age_seconds{pipeline="bad", role="trainer"}', values: 0+60x20}
      - {series: 'stream_learner_model_age_seconds{pipeline="fine", role="trainer"}', values: 0+60x20}
      - {series: 'stream_learner_events_total{pipeline="bad", role="trainer", outcome="learned"}', values: 0+100x20}
      - {series: 'stream_learner_events_total{pipeline="fine", role="trainer", outcome="learned"}', values: 500x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="CheckpointOld", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pipeline="bad", severity="critical"}', value: 1}]
  - name: ScorerBehind  # a pin is no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_model_age_seconds{pipeline="bad", role="trainer"}', values: 1x20}
      - {series: 'stream_learner_model_age_seconds{pipeline="fine", role="trainer"}', values: 1x20}
      - {series: 'stream_learner_model_age_seconds{pipeline="bad", role="scorer", instance="a"}', values: 0+60x20}
      - {series: 'stream_learner_model_age_seconds{pipeline="fine", role="scorer", instance="a"}', values: 0+60x20}
      - {series: 'stream_learner_model_pinned{pipeline="bad", role="scorer", instance="a"}', values: 0x20}
      - {series: 'stream_learner_model_pinned{pipeline="fine", role="scorer", instance="a"}', values: 1x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ScorerBehind", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pipeline="bad", role="scorer", instance="a", severity="warning"}', value: 1}]
  - name: RoleMissing
    interval: 1m
    input_series:
      - {series: 'stream_learner_ready{pipeline="bad", role="trainer"}', values: 1x5 stale}
      - {series: 'stream_learner_ready{pipeline="fine", role="trainer"}', values: 1x20}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="RoleMissing", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pipeline="bad", role="trainer", severity="critical"}', value: 1}]
  - name: ModelNotRefreshed
    interval: 1m
    input_series:
      - {series: 'stream_learner_model_source_up{pipeline="bad", role="scorer"}', values: 0x10}
      - {series: 'stream_learner_model_source_up{pipeline="fine", role="scorer"}', values: 1x10}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ModelNotRefreshed", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{pipeline="bad", severity="critical"}', value: 1}]
  - name: RoleRetrying  # one short outage is no alert
    interval: 1m
    input_series:
      - {series: 'stream_learner_retries_total{pipeline="bad", role="trainer"}', values: 0+20x15}
      - {series: 'stream_learner_retries_total{pipeline="fine", role="trainer"}', values: 0x7 20x8}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="RoleRetrying", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{pipeline="bad", role="trainer", severity="critical"}', value: 1}]
