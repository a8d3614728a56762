# Each pool gets a pod for every `threshold` jobs that are due on its queues, except those that
# wait for a rate limit. Every pod reports the same backlog, hence the `max`. At their largest, all
# pods together hold 140 database connections.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: ledgerhook-settling}
spec:
  scaleTargetRef: {name: ledgerhook-settling}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: sum(max by (queue) (ledgerhook_queue_due{queue="webhooks"}))
        threshold: "2000"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: ledgerhook-providers}
spec:
  scaleTargetRef: {name: ledgerhook-providers}
  minReplicaCount: 1
  maxReplicaCount: 3
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: sum(max by (queue) (ledgerhook_queue_due{queue=~"refunds|charges|confirmations|polls|checkout_withdrawals"} - ledgerhook_queue_throttled))
        threshold: "500"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: ledgerhook-general}
spec:
  scaleTargetRef: {name: ledgerhook-general}
  minReplicaCount: 1
  maxReplicaCount: 3
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: sum(max by (queue) (ledgerhook_queue_due{queue!~"webhooks|refunds|charges|confirmations|polls|checkout_withdrawals"} - ledgerhook_queue_throttled))
        threshold: "1000"
