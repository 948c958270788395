apiVersion: apps/v1
kind: Deployment
metadata:
  name: sender
spec:
  # Two at once would split the cameras and the receivers between them.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: sender}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sender}
    spec:
      containers:
        - name: roadcast
          args: [sender, --listen, "0.0.0.0:50051", --http, "0.0.0.0:50151"]
          ports:
            - {name: grpc, containerPort: 50051, protocol: TCP}
            - {name: datagrams, containerPort: 50051, protocol: UDP}
            - {name: metrics, containerPort: 50151}
          startupProbe:
            exec:
              command: [python, /opt/roadcast/probe.py, "127.0.0.1:50051", /secrets/own/ca.pem]
      volumes:
        - name: own
          secret:
            secretName: roadcast-sender
            defaultMode: 288 # 0440
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: server.pem, path: server.pem}
              - {key: server.key, path: server.key}
              - {key: tokens.toml, path: tokens.toml}
---
apiVersion: v1
kind: Service
metadata:
  name: sender
spec:
  selector: {app.kubernetes.io/name: sender}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, protocol: TCP}
    - {name: datagrams, port: 50051, targetPort: datagrams, protocol: UDP}
    - {name: metrics, port: 50151, targetPort: metrics}
