# Expects a Secret named `ledgerhook`, and KEDA. docs/operations.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ledgerhook
images:
  - name: ledgerhook
    newName: registry.example.com/ledgerhook
    newTag: 0.2.0
labels:
  - pairs: {app.kubernetes.io/name: ledgerhook}
    includeSelectors: true
resources:
  - migrate.yaml
  - servers.yaml
  - workers.yaml
  - autoscaling.yaml
patches:
  - path: every-pod.yaml
    target: {kind: Deployment|Job}
  - path: every-deployment.yaml
    target: {kind: Deployment}
