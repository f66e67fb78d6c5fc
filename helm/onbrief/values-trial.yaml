# The demo's small models on CPUs: 12 GB in all. The image holds the models, and storage is bundled,
# so nothing outside the cluster is needed.
profile: demo
image:
  shared: onbrief-trial
storage:
  bundled: true
triton:
  enabled: false
  resources: {requests: {cpu: 500m, memory: 1Gi}}
modelCache:
  enabled: false
startupSeconds: 600
services:
  orchestrator:
    resources: {requests: {cpu: 250m, memory: 512Mi}}
  generator:
    gpus: 0
    resources: {requests: {cpu: 500m, memory: 1536Mi}}
  judge:
    gpus: 0
    resources: {requests: {cpu: "1", memory: 3Gi}}
  embedder:
    gpus: 0
    resources: {requests: {cpu: 500m, memory: 2Gi}}
  proposer:
    gpus: 0
    resources: {requests: {cpu: "1", memory: 4Gi}}
