# Required: an s3:// folder that `promote` manages, a folder under /models, or `starter`.
model: ""
# The volume to mount at /models, such as {persistentVolumeClaim: {claimName: models}}. Workers only read it.
modelVolume: {}

# Built from deploy/Dockerfile, and pushed to a registry of yours.
image: ufaformer:0.1.0
imagePullSecrets: []

# Any setting of `ufaformer run` (docs/settings.md), spelt with underscores. Passwords go in envSecret.
settings:
  bootstrap_servers: kafka:9092
  input_topic: posts
  group: ufaformer
  start: earliest
  processes: 1
  drain_seconds: 20  # a pod is given this, and 30 more to commit and leave the group

# An existing Secret whose keys become variables: UFAFORMER_SASL_PASSWORD, UFAFORMER_REDIS_PASSWORD, AWS_*.
envSecret: ""
# An existing Secret whose keys become files in /secrets, for ssl_cafile and the like.
filesSecret: ""
# Other variables, such as OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318.
env: {}

# What each worker pod asks for. With `gpus: 0` it serves on its CPUs.
replicas: 1
gpus: 1
gpuResource: nvidia.com/gpu
cpus: 4
memory: 8Gi
# How long a pod may take to load and compile the model before it is restarted.
startupSeconds: 1200

# Scaling on the group's lag. It needs KEDA, and replaces `replicas`.
autoscaling:
  enabled: false
  minReplicas: 1
  partitions: 12  # of the input topic; no more pods are made than these can keep busy
  lagPerReplica: 2000
  authentication: ""  # an existing TriggerAuthentication, for a broker with TLS or SASL

# A PodMonitor, the alert rules and the dashboard. They need the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}  # whatever your Prometheus selects by

# Each job is made when it has flags.
replay:
  args: []  # of `ufaformer replay`, such as [--since, 1d, --to-topic, replayed]
  model: ""  # by default, the workers'
train:
  args: []  # of `ufaformer train`, such as [--from, /models/serving, --train, /data/train.jsonl, --output, /models/new]
  dataVolume: {}  # mounted at /data
  gpus: 1
  cpus: 8
  memory: 32Gi

# For every pod.
serviceAccountName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
