# docs/runbook.md has an entry for each alert, and alerts.test.yml a case.
groups:
  - name: stream-learner-quality
    rules:
      # Of the model that answers, as it was served.
      - record: pipeline:served_auc
        expr: |
          max by (pipeline) (
            stream_learner_rolling_auc{stage="served"} and on (pipeline, model) stream_learner_model_answering
          )
      - record: pipeline:served_predicted_over_actual
        expr: |
          max by (pipeline) (
            stream_learner_rolling_predicted_over_actual{stage="served"} and on (pipeline, model) stream_learner_model_answering
          )
      - alert: AucFell
        expr: pipeline:served_auc < avg_over_time(pipeline:served_auc[1d]) - 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The served AUC of {{ $labels.pipeline }} is over 0.05 below its mean of the last day.
          action: If bad data was learned, find a good version with `stream-learner versions CONFIG`, and `rollback --skip`.
      - alert: CalibrationOff
        expr: (pipeline:served_predicted_over_actual < 0.8 or pipeline:served_predicted_over_actual > 1.25) and pipeline:served_auc
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The mean score of {{ $labels.pipeline }} is over 20% off the true rate.
          action: Check that labels are not lost or later than `label.wait`, and that serving is not pinned.
      - alert: LossDrift
        expr: |
          min by (pipeline) (
            label_replace(stream_learner_drift_age_seconds{kind="loss"}, "model", "$1", "subject", "(.*)")
              and on (pipeline, model) stream_learner_model_answering
          ) < 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The loss of the model that answers for {{ $labels.pipeline }} has jumped.
          action: If the world changed, let it learn. If the data is wrong, mend its source and `rollback --skip`.
      - alert: InputDrift
        expr: min by (pipeline, kind, subject) (stream_learner_drift_age_seconds{kind!="loss"}) < 900
        for: 1m
        labels: {severity: info}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.subject }} of {{ $labels.pipeline }} has shifted.
          action: Ask whether its producer changed. `stream-learner pin CONFIG VERSION` holds serving still meanwhile.

  - name: stream-learner-data
    rules:
      - alert: EventsRejected
        expr: |
          sum by (pipeline) (rate(stream_learner_events_total{role="scorer", outcome="rejected"}[5m]))
            / sum by (pipeline) (rate(stream_learner_events_total{role="scorer"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the events of {{ $labels.pipeline }} are rejected.
          action: Run `stream-learner dead-letters CONFIG` for the reasons, fix the cause, then `replay`.
      - alert: LabelsUnusable
        expr: |
          sum by (pipeline) (rate(stream_learner_events_total{role="trainer", outcome="bad_label"}[5m]))
            / sum by (pipeline) (rate(stream_learner_events_total{role="trainer", outcome=~"bad_label|learned"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the labels of {{ $labels.pipeline }} cannot be learned.
          action: Compare `label.classes` with the labels that `stream-learner tail CONFIG` shows.
      - alert: NothingLearned
        expr: |
          sum by (pipeline) (rate(stream_learner_events_total{role="trainer", outcome="learned"}[15m])) == 0
            and sum by (pipeline) (rate(stream_learner_events_total{role="trainer", outcome="unlabelled"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events reach the trainer of {{ $labels.pipeline }}, but none has a label.
          action: Check `label.field` against the events.
      - alert: FieldAbsent
        expr: |
          sum by (pipeline, field) (rate(stream_learner_missing_values_total{role="scorer"}[15m]))
            / on (pipeline) group_left
          sum by (pipeline) (rate(stream_learner_events_total{role="scorer", outcome="predicted"}[15m])) > 0.9999
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No event of {{ $labels.pipeline }} has a value for {{ $labels.field }}.
          action: Check the producer and the field's spelling, or drop the field and run `stream-learner migrate CONFIG`.
      # Only a binary model has a calibration error, and it lacks an AUC only while its window holds one class.
      - alert: OneClass
        expr: |
          count by (pipeline) (
            stream_learner_rolling_calibration_error{stage="prequential"} unless stream_learner_rolling_auc
          ) and sum by (pipeline) (rate(stream_learner_events_total{role="trainer", outcome="unlabelled"}[15m]))
            / sum by (pipeline) (rate(stream_learner_events_total{role="trainer"}[15m])) > 0.01
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} learns only one class, and other events have no label."
          action: If an absent label means the other class, set `label.missing`.
      - alert: TableFull
        expr: max by (pipeline) (stream_learner_table_load_ratio) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over half of the hashed slots of {{ $labels.pipeline }} are in use, so features blur each other.
          action: Raise `features.bits` and run `stream-learner migrate CONFIG`.
      - alert: LabelsSilent
        expr: max by (pipeline) (stream_learner_labels_overdue_seconds{role="trainer"}) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has stopped learning, because its label topic has no newer labels."
          action: Check the label producer. Learning goes on by itself when labels come again.
      - alert: LabelPartitionIdle
        expr: max by (pipeline) (stream_learner_label_partitions_idle{role="trainer"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A partition of the label topic of {{ $labels.pipeline }} is silent, and is no longer waited for.
          action: Check its producer. If labels are just rare, raise `label.idle` or use fewer partitions.

  - name: stream-learner-operations
    rules:
      # Events that wait for their labels are lag too, but no fault.
      - alert: LagGrowing
        expr: |
          sum by (pipeline, role) (deriv(stream_learner_lag_events[10m])) > 0
            and sum by (pipeline, role) (stream_learner_lag_events) > 10000
            unless max by (pipeline, role) (stream_learner_join_lag_seconds) < 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} of {{ $labels.pipeline }} is falling ever further behind.
          action: Add scorers, up to one for each partition. Give a trainer or an evaluator a core of its own.
      - alert: CheckpointOld
        expr: |
          sum by (pipeline) (rate(stream_learner_events_total{role="trainer"}[2m])) > 0
            unless min by (pipeline) (stream_learner_model_age_seconds{role="trainer"}) < 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The trainer of {{ $labels.pipeline }} reads events, but has committed nothing for five minutes.
          action: Its log names the cause, such as a Redis that is full.
      - alert: ScorerBehind
        expr: |
          (stream_learner_model_age_seconds{role="scorer"} unless stream_learner_model_pinned == 1)
            - on (pipeline) group_left min by (pipeline) (stream_learner_model_age_seconds{role="trainer"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scorer {{ $labels.instance }} of {{ $labels.pipeline }} serves a model far older than the trainer's.
          action: Check its log, and that it uses the same Redis as the trainer.
      - alert: RoleMissing
        expr: |
          max by (pipeline, role) (max_over_time(stream_learner_ready[1d]))
            unless max by (pipeline, role) (stream_learner_ready) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} of {{ $labels.pipeline }} is ready.
          action: The last line of its log says why, and names the command that goes on.
      - alert: ModelNotRefreshed
        expr: min by (pipeline) (stream_learner_model_source_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A scorer of {{ $labels.pipeline }} cannot get its model from Redis, and serves the one it holds.
          action: Run `stream-learner status CONFIG`. Do not restart the scorers until Redis has a model.
      - alert: RoleRetrying
        expr: sum by (pipeline, role) (increase(stream_learner_retries_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.role }} of {{ $labels.pipeline }} keeps failing to use Kafka or Redis.
          action: Its log names the server and the error, such as a Redis that is full.
