groups:
  - name: roadcast
    rules:
      - alert: RoadcastSenderDown
        expr: up{job="roadcast-sender"} == 0 or absent(up{job="roadcast-sender"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The sender does not answer.

      - alert: RoadcastDeadlinesMissed
        expr: |
          sum without (result, covered) (rate(roadcast_sender_deliveries_total{covered="true", result="on_time"}[2m]))
            / sum without (result, covered) (rate(roadcast_sender_deliveries_total{covered="true"}[2m])) < 0.9
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of frames reach the covered receivers in time.

      - alert: RoadcastNoFrames
        expr: rate(roadcast_sender_frames_total[1m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No camera is publishing.

      - alert: RoadcastNoReceivers
        expr: roadcast_sender_receivers == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No receiver is subscribed.

      - alert: RoadcastLinkExhausted
        expr: |
          sum without (reason) (rate(roadcast_sender_choices_total{reason="at_risk"}[2m]))
            / sum without (reason) (rate(roadcast_sender_choices_total[2m])) > 0.2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Even the shallowest depth is at risk for {{ $value | humanizePercentage }} of frames.

      # When everyone misses, RoadcastDeadlinesMissed says it once.
      - alert: RoadcastReceiverWeak
        expr: |
          sum without (result) (rate(roadcast_sender_receiver_frames_total{result="on_time"}[2m]))
            / sum without (result) (rate(roadcast_sender_receiver_frames_total[2m])) < 0.5
          unless on (job, instance) ALERTS{alertname="RoadcastDeadlinesMissed"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A receiver has only {{ $value | humanizePercentage }} of its frames in time.

      - alert: RoadcastReceiverCutOff
        expr: roadcast_receiver_subscribed == 0 or up{job="roadcast-receiver"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A receiver is down, or hears no sender.

      - alert: RoadcastUndecodableFrames
        expr: sum without (cause) (rate(roadcast_sender_drops_total{cause=~"undecodable|failed"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Frames fail to encode or decode. Do all services have the same model?
