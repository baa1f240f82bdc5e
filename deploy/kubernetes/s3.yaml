apiVersion: apps/v1
kind: StatefulSet
metadata: { name: s3 }
spec:
  serviceName: s3
  replicas: 1
  selector: { matchLabels: { app: s3 } }
  template:
    metadata: { labels: { app: s3 } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        # SeaweedFS opens ports with no authentication beside its S3 port, so only this relay listens outside the pod.
        - name: s3
          image: alpine/socat:1.8.0.3
          command:
            - "socat"
            - "TCP-LISTEN:8333,bind=0.0.0.0,fork,reuseaddr,nodelay,backlog=1024"
            - "TCP:127.0.0.1:8334,nodelay"
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          readinessProbe:
            httpGet: { path: /healthz, port: 8333 }
            timeoutSeconds: 10
        - name: store
          image: chrislusf/seaweedfs:4.43
          command:
            - "weed"
            - "server"
            - "-dir=/data"
            - "-ip=127.0.0.1"
            - "-ip.bind=127.0.0.1"
            - "-master.port=9333"
            - "-master.telemetry=false"
            - "-master.volumeSizeLimitMB=1024"
            - "-volume.port=8080"
            - "-volume.max=0"
            - "-filer.port=8888"
            - "-s3"
            - "-s3.port=8334"
            - "-s3.port.iceberg=0"
          env:
            - { name: AWS_ACCESS_KEY_ID, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_ACCESS_KEY } } }
            - { name: AWS_SECRET_ACCESS_KEY, valueFrom: { secretKeyRef: { name: gaborflow, key: S3_SECRET_KEY } } }
          resources: { requests: { memory: 1Gi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 200Gi } } }
---
apiVersion: v1
kind: Service
metadata: { name: s3 }
spec:
  selector: { app: s3 }
  ports: [{ port: 8333 }]
