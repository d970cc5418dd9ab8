{{- $model := required "give --set model=...: an s3:// folder, a folder under /models, or starter" .Values.model }}
{{- if and (hasPrefix "/models" $model) (not .Values.modelVolume) }}
{{- fail "a model under /models needs modelVolume" }}
{{- end }}
{{- $args := list "run" "--model" $model "--monitor-host" "0.0.0.0" "--monitor-port" 9464 }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ufaformer.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  selector:
    matchLabels: {{- include "ufaformer.workers" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ufaformer.workers" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/settings" (include "ufaformer.settings" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.settings.drain_seconds 30 }}
      {{- include "ufaformer.pod" (dict "root" . "size" .Values "args" $args) | indent 6 }}
          ports: [{name: monitor, containerPort: 9464}]
          startupProbe:
            httpGet: {path: /ready, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div .Values.startupSeconds 5 }}
          readinessProbe: {httpGet: {path: /ready, port: monitor}, periodSeconds: 10, timeoutSeconds: 10}
          livenessProbe: {httpGet: {path: /live, port: monitor}, periodSeconds: 20, timeoutSeconds: 10}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ufaformer.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ufaformer.workers" . | nindent 6 }}
