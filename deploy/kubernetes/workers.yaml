# Three worker pools. The last serves all remaining queues. autoscaling.yaml sets the replica counts.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledgerhook-settling}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: settling}
  template:
    metadata:
      labels: {app.kubernetes.io/component: settling}
    spec:
      containers:
        - name: ledgerhook
          args:
            - worker
            - --queues=webhooks
            - --metrics-host=0.0.0.0
            - --metrics-port=9100
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledgerhook-providers}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: providers}
  template:
    metadata:
      labels: {app.kubernetes.io/component: providers}
    spec:
      containers:
        - name: ledgerhook
          args:
            - worker
            - --queues=refunds,charges,confirmations,polls,checkout_withdrawals
            - --metrics-host=0.0.0.0
            - --metrics-port=9100
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledgerhook-general}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: general}
  template:
    metadata:
      labels: {app.kubernetes.io/component: general}
    spec:
      containers:
        - name: ledgerhook
          args:
            - worker
            - --except-queues=webhooks,refunds,charges,confirmations,polls,checkout_withdrawals
            - --metrics-host=0.0.0.0
            - --metrics-port=9100
