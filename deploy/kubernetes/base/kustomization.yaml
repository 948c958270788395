apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: roadcast
resources: [sender.yaml, receiver.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: roadcast}
    includeSelectors: true
patches:
  - path: pod.yaml
    target: {kind: Deployment}
