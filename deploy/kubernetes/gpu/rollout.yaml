# An old pod gives up its GPU before its successor starts. By default the new one would wait for a spare GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: receiver
  namespace: roadcast
spec:
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
