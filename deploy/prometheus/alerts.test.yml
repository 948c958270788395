# promtool test rules deploy/prometheus/alerts.test.yml
# Each case lists every alert that is firing, so it also shows that the others are not.
rule_files: [alerts.yml]
evaluation_interval: 30s
group_eval_order: [roadcast]

tests:
  - name: a healthy fleet, through a restart and with misses outside the coverage
    interval: 30s
    input_series:
      - &up {series: 'up{job="roadcast-sender"}', values: 1x40}
      - {series: roadcast_sender_receivers, values: 3x40}
      - {series: roadcast_receiver_subscribed, values: 1x10 0 1x28}
      - {series: roadcast_sender_frames_total, values: 0+100x10 100+100x29}
      - {series: 'roadcast_sender_deliveries_total{covered="true", result="on_time"}', values: 0+95x10 95+95x29}
      - {series: 'roadcast_sender_deliveries_total{covered="true", result="late"}', values: 0+5x10 5+5x29}
      - {series: 'roadcast_sender_deliveries_total{covered="false", result="dropped"}', values: 0+100x40}
      - {series: 'roadcast_sender_choices_total{reason="link"}', values: 0+90x40}
      - {series: 'roadcast_sender_choices_total{reason="at_risk"}', values: 0+10x40}
      - {series: 'roadcast_sender_drops_total{cause="incomplete"}', values: 0+100x40}
      - {series: 'roadcast_sender_drops_total{cause="undecodable"}', values: 0x40}
      - {series: roadcast_sender_receivers_without_model, values: 0x40}
      - {series: 'roadcast_receiver_boxes_total{result="on_time"}', values: 0+95x40}
      - {series: 'roadcast_receiver_boxes_total{result="none"}', values: 0+5x40}
      - {series: roadcast_sender_receiver_loss_ratio, values: 0.2x40}
      - &deadline {series: roadcast_sender_deadline_seconds, values: 0.1x40}
      - {series: 'roadcast_sender_receiver_delay_seconds{receiver="a"}', values: 0.04x40}
      - {series: 'roadcast_sender_info{link="emulated"}', values: 1x40}
      - &on_stream {series: 'roadcast_sender_receivers_by_transport{transport="stream"}', values: 3x40}
      - {series: 'roadcast_receiver_rejected_datagrams_total{cause="replayed"}', values: 0+100x40}
      - {series: roadcast_certificate_expiry_timestamp_seconds, values: 3000000x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: dropped frames are misses, and a general failure blames no one receiver
    interval: 30s
    input_series:
      - *up
      - {series: 'roadcast_sender_deliveries_total{covered="true", result="on_time"}', values: 0+25x40}
      - {series: 'roadcast_sender_deliveries_total{covered="true", result="dropped"}', values: 0+75x40}
      - &a_on_time {series: 'roadcast_sender_receiver_frames_total{receiver="a", result="on_time"}', values: 0+25x40}
      - &a_dropped {series: 'roadcast_sender_receiver_frames_total{receiver="a", result="dropped"}', values: 0+75x40}
    alert_rule_test:
      - alertname: RoadcastDeadlinesMissed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Only 25% of frames reach the covered receivers in time.}
    promql_expr_test:
      - expr: &firing count by (alertname, receiver) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadcastDeadlinesMissed"}', value: 1}

  - name: one weak receiver is named
    interval: 30s
    input_series:
      - *up
      - *a_on_time
      - *a_dropped
      - {series: 'roadcast_sender_receiver_frames_total{receiver="b", result="on_time"}', values: 0+100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadcastReceiverWeak", receiver="a"}', value: 1}

  - name: an idle sender misses no deadlines
    interval: 30s
    input_series:
      - *up
      - {series: roadcast_sender_receivers, values: 0x40}
      - {series: roadcast_sender_frames_total, values: 500x40}
      - {series: 'roadcast_sender_deliveries_total{covered="true", result="on_time"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadcastNoFrames"}', value: 1}
          - {labels: '{alertname="RoadcastNoReceivers"}', value: 1}

  - name: a sender that is down, a receiver that waits for it and one that is down too
    interval: 30s
    input_series:
      - {series: 'up{job="roadcast-sender"}', values: 0x40}
      - {series: 'roadcast_receiver_subscribed{job="roadcast-receiver", instance="a"}', values: 0x40}
      - {series: 'up{job="roadcast-receiver", instance="b"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="RoadcastSenderDown"}', value: 1}
          - {labels: '{alertname="RoadcastReceiverCutOff"}', value: 2}

  - name: a sender that is not even a target
    interval: 30s
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="RoadcastSenderDown"}', value: 1}

  - name: a link too thin, and frames that do not decode
    interval: 30s
    input_series:
      - *up
      - {series: 'roadcast_sender_choices_total{reason="link"}', values: 0+70x40}
      - {series: 'roadcast_sender_choices_total{reason="at_risk"}', values: 0+30x40}
      - {series: 'roadcast_sender_drops_total{cause="undecodable"}', values: 0+1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RoadcastLinkExhausted"}', value: 1}
          - {labels: '{alertname="RoadcastUndecodableFrames"}', value: 1}

  - name: a bad network
    interval: 30s
    input_series:
      - *up
      - *deadline
      - *on_stream
      - {series: 'roadcast_sender_info{link="direct"}', values: 1x40}
      - {series: 'roadcast_sender_receiver_loss_ratio{receiver="a"}', values: 0.4x40}
      - {series: 'roadcast_sender_receiver_delay_seconds{receiver="b"}', values: 0.06x40}
      - {series: 'roadcast_receiver_rejected_datagrams_total{cause="unauthentic"}', values: 0+100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadcastPathLossy", receiver="a"}', value: 1}
          - {labels: '{alertname="RoadcastPathSlow", receiver="b"}', value: 1}
          - {labels: '{alertname="RoadcastDatagramsBlocked"}', value: 1}
          - {labels: '{alertname="RoadcastDatagramsForged"}', value: 1}

  - name: a slow detector, a missing model and an old certificate
    interval: 30s
    input_series:
      - *up
      - {series: 'roadcast_receiver_boxes_total{result="on_time"}', values: 0+50x40}
      - {series: 'roadcast_receiver_boxes_total{result="late"}', values: 0+50x40}
      - {series: roadcast_sender_receivers_without_model, values: 1x40}
      - {series: roadcast_certificate_expiry_timestamp_seconds, values: 2000000x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadcastBoxesLate"}', value: 1}
          - {labels: '{alertname="RoadcastModelMissing"}', value: 1}
          - {labels: '{alertname="RoadcastCertificateExpiring"}', value: 1}

  - name: an empty road, a broadcast and its listener, and a receiver that takes no sender that it hears
    interval: 30s
    input_series:
      - *up
      - {series: 'roadcast_receiver_subscribed{instance="alone"}', values: 0x40}
      - {series: 'roadcast_receiver_nearby_senders{instance="alone"}', values: 0x40}
      - {series: roadcast_sender_receivers, values: 0x40}
      - {series: 'roadcast_sender_datagrams_total{kind="broadcast"}', values: 0+100x40}
      - {series: 'roadcast_receiver_frames_total{instance="listener", result="untimed"}', values: 0+100x40}
      - {series: 'roadcast_receiver_boxes_total{instance="listener", result="on_time"}', values: 0x40}
      - {series: 'roadcast_receiver_boxes_total{instance="listener", result="late"}', values: 0+100x40}
      - {series: 'roadcast_receiver_subscribed{instance="refused"}', values: 0x40}
      - {series: 'roadcast_receiver_nearby_senders{instance="refused"}', values: 2x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadcastReceiverCutOff"}', value: 1}
