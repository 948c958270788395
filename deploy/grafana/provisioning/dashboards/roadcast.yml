apiVersion: 1
providers:
  - name: roadcast
    type: file
    options:
      path: /etc/grafana/dashboards
