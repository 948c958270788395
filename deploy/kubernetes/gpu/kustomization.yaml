apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - {name: roadcast, newTag: gpu}
patches:
  - path: pod.yaml
    target: {kind: Deployment}
  - path: rollout.yaml
