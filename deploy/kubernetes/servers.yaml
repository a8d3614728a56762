# Only the ingress is published. The preStop delay lets the Service remove the pod's endpoint first.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledgerhook-ingress}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: ingress}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingress}
    spec:
      containers:
        - name: ledgerhook
          args:
            - serve
            - --ingress-only
            - --host=0.0.0.0
            - --metrics-host=0.0.0.0
            - --metrics-port=9100
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
---
apiVersion: v1
kind: Service
metadata: {name: ledgerhook-ingress}
spec:
  selector: {app.kubernetes.io/component: ingress}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledgerhook-api}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/component: api}
    spec:
      containers:
        - name: ledgerhook
          args:
            - serve
            - --host=0.0.0.0
            - --metrics-host=0.0.0.0
            - --metrics-port=9100
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
---
apiVersion: v1
kind: Service
metadata: {name: ledgerhook-api}
spec:
  selector: {app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: ledgerhook-webhooks}
spec:
  tls:
    - {hosts: [pay.example.com], secretName: ledgerhook-tls}
  rules:
    - host: pay.example.com
      http:
        paths:
          - path: /v1/webhooks
            pathType: Prefix
            backend:
              service: {name: ledgerhook-ingress, port: {name: http}}
