apiVersion: apps/v1
kind: Deployment
metadata: { name: service }
spec:
  replicas: 1
  selector: { matchLabels: { app: service } }
  template:
    metadata: { labels: { app: service } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: service
          image: gaborflow
          command:
            - "gaborflow"
            - "serve"
            - "--workspace=s3://gaborflow/workspace"
            - "--scheduler=tcp://scheduler:8786"
            - "--host=0.0.0.0"
            - "--port=8000"
            - "--wait"
          env:
            - { name: AWS_ACCESS_KEY_ID, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_ACCESS_KEY } } }
            - { name: AWS_SECRET_ACCESS_KEY, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_SECRET_KEY } } }
            - { name: AWS_ENDPOINT_URL, value: "http://s3:8333" }
            - { name: AWS_EC2_METADATA_DISABLED, value: "true" }
            - { name: GABORFLOW_TOKEN, valueFrom: { secretKeyRef: { name: gaborflow, key: GABORFLOW_TOKEN } } }
          resources: { requests: { memory: 2Gi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          readinessProbe:
            httpGet: { path: /health, port: 8000 }
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata: { name: service }
spec:
  selector: { app: service }
  ports: [{ port: 8000 }]
