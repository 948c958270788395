global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: roadcast-sender
    static_configs:
      - targets: ["sender:50151"]

  # The name has one address for each replica. As a static target, it would mix their counters.
  - job_name: roadcast-receiver
    dns_sd_configs:
      - names: [receiver]
        type: A
        port: 50152
        refresh_interval: 5s
