# What the pods of senders and receivers have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: roadcast
          image: roadcast:cpu
          env:
            - {name: ROADCAST_TLS_CERT, value: /secrets/own/server.pem}
            - {name: ROADCAST_TLS_KEY, value: /secrets/own/server.key}
            - {name: ROADCAST_TOKENS, value: /secrets/own/tokens.toml}
            - {name: ROADCAST_LOG_JSON, value: "1"}
          # The start-up probe waits out the warm-up. From then on, the cheap ones are enough.
          startupProbe: {periodSeconds: 5, timeoutSeconds: 10, failureThreshold: 60}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # A throttled container stalls for up to 100 ms, a whole deadline, so the CPU limit is generous.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "3", memory: 1Gi}
          volumeMounts:
            - {name: own, mountPath: /secrets/own, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
