# The Compose stack on Kubernetes. No pod starts without the Secret: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gaborflow
resources: [network.yaml, postgres.yaml, s3.yaml, prefect.yaml, scheduler.yaml, worker.yaml, trainer.yaml, service.yaml]
images:
  - name: gaborflow
    newName: gaborflow # the image that you built and pushed
    newTag: 0.2.0
