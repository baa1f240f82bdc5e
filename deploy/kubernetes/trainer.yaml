apiVersion: apps/v1
kind: Deployment
metadata: { name: trainer }
spec:
  strategy: { type: Recreate }
  replicas: 1
  selector: { matchLabels: { app: trainer } }
  template:
    metadata: { labels: { app: trainer } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      initContainers:
        - name: bucket
          image: gaborflow
          command:
            - "python"
            - "-c"
            - "import s3fs; s3 = s3fs.S3FileSystem(); s3.makedirs('gaborflow', True); s3.pipe('gaborflow/faces/.keep', b'')"
          env:
            - { name: AWS_ACCESS_KEY_ID, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_ACCESS_KEY } } }
            - { name: AWS_SECRET_ACCESS_KEY, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_SECRET_KEY } } }
            - { name: AWS_ENDPOINT_URL, value: "http://s3:8333" }
            - { name: AWS_EC2_METADATA_DISABLED, value: "true" }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
      containers:
        - name: trainer
          image: gaborflow
          command:
            - "gaborflow"
            - "schedule"
            - "s3://gaborflow/faces"
            - "--workspace=s3://gaborflow/workspace"
            - "--scheduler=tcp://scheduler:8786"
            - "--cron=0 3 * * *"
            - "--timezone=UTC"
            - "--stacks=float32"
          env:
            - { name: AWS_ACCESS_KEY_ID, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_ACCESS_KEY } } }
            - { name: AWS_SECRET_ACCESS_KEY, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_SECRET_KEY } } }
            - { name: AWS_ENDPOINT_URL, value: "http://s3:8333" }
            - { name: AWS_EC2_METADATA_DISABLED, value: "true" }
            - { name: PREFECT_API_URL, value: "http://prefect:4200/api" }
            - { name: PREFECT_API_AUTH_STRING, valueFrom: { secretKeyRef: { name: gaborflow, key: PREFECT_AUTH } } }
          resources: { requests: { memory: 4Gi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          readinessProbe:
            exec: { command: [gaborflow, models, "--workspace=s3://gaborflow/workspace"] }
            periodSeconds: 60
            timeoutSeconds: 10
