apiVersion: apps/v1
kind: Deployment
metadata:
  name: receiver
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: receiver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: receiver}
    spec:
      containers:
        - name: roadcast
          args: [receiver, --sender, "sender:50051", --listen, "0.0.0.0:50052", --http, "0.0.0.0:50152"]
          env:
            - name: ROADCAST_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: ROADCAST_CA, value: /secrets/sender/ca.pem}
            - {name: ROADCAST_TOKEN_FILE, value: /secrets/sender/receiver.token}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 50152}
          startupProbe:
            exec:
              command: [python, /opt/roadcast/probe.py, "127.0.0.1:50052", /secrets/own/ca.pem]
          volumeMounts:
            - {name: sender, mountPath: /secrets/sender, readOnly: true}
      volumes:
        # A key and tokens of their own: with the sender's, a receiver could publish, or pose as the sender.
        - name: own
          secret:
            secretName: roadcast-receiver
            defaultMode: 288 # 0440
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: server.pem, path: server.pem}
              - {key: server.key, path: server.key}
              - {key: tokens.toml, path: tokens.toml}
        - name: sender
          secret:
            secretName: roadcast-sender
            defaultMode: 288
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: receiver.token, path: receiver.token}
---
apiVersion: v1
kind: Service
metadata:
  name: receiver
spec:
  # Headless, so that Prometheus finds each pod.
  clusterIP: None
  selector: {app.kubernetes.io/name: receiver}
  ports:
    - {name: grpc, port: 50052, targetPort: grpc}
    - {name: metrics, port: 50152, targetPort: metrics}
