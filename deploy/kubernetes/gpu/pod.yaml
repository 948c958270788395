apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: roadcast
          # CUDA's libraries take host memory too.
          resources:
            requests: {memory: 2Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: 1}
