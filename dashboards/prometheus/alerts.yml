groups:
  - name: stream-learner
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
