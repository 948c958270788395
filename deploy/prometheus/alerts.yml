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

      # Those who listen to a broadcast do not subscribe.
      - alert: RoadcastNoReceivers
        expr: |
          roadcast_sender_receivers == 0
          unless on (job, instance) rate(roadcast_sender_datagrams_total{kind="broadcast"}[2m]) > 0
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

      # For a receiver that finds its senders on a group, an empty road is no fault.
      - alert: RoadcastReceiverCutOff
        expr: |
          (roadcast_receiver_subscribed == 0 unless on (job, instance) roadcast_receiver_nearby_senders == 0)
          or up{job="roadcast-receiver"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A receiver is down, or hears no sender.

      - alert: RoadcastUndecodableFrames
        expr: sum without (cause) (rate(roadcast_sender_drops_total{cause=~"undecodable|failed"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Frames fail to encode or decode; the services' logs have the cause.

      - alert: RoadcastModelMissing
        expr: roadcast_sender_receivers_without_model > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} receivers lack the sender's model, and get no pictures."

      # The boxes of a picture of unknown age count as late, however quick the detector is.
      - alert: RoadcastBoxesLate
        expr: |
          sum without (result) (rate(roadcast_receiver_boxes_total{result="on_time"}[2m]))
            / sum without (result) (rate(roadcast_receiver_boxes_total[2m])) < 0.9
          unless on () ALERTS{alertname="RoadcastDeadlinesMissed"}
          unless on (job, instance) rate(roadcast_receiver_frames_total{result="untimed"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A receiver has boxes in time for only {{ $value | humanizePercentage }} of its frames.

      # Parity carries a stream through a fifth lost, but takes the bytes that depth would have.
      - alert: RoadcastPathLossy
        expr: avg_over_time(roadcast_sender_receiver_loss_ratio[1m]) > 0.25
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A receiver loses {{ $value | humanizePercentage }} of its packets.

      - alert: RoadcastPathSlow
        expr: avg_over_time(roadcast_sender_receiver_delay_seconds[1m]) > on (job, instance) group_left roadcast_sender_deadline_seconds / 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A receiver's path takes {{ $value | humanizeDuration }}, over half of the deadline.

      - alert: RoadcastDatagramsBlocked
        expr: roadcast_sender_receivers_by_transport{transport="stream"} > 0 unless on (job, instance) roadcast_sender_info{link="emulated"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: UDP does not reach {{ $value }} receivers, so one lost packet holds up their frames.

      # Wi-Fi repeats a packet now and then, so replays are left out.
      - alert: RoadcastDatagramsForged
        expr: |
          rate(roadcast_sender_rejected_datagrams_total{cause="unauthentic"}[2m]) > 1
          or rate(roadcast_receiver_rejected_datagrams_total{cause="unauthentic"}[2m]) > 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Altered or forged datagrams keep arriving, and are dropped.

      - alert: RoadcastCertificateExpiring
        expr: roadcast_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} expires in {{ $value | humanizeDuration }}."
