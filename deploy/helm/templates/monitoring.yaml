{{- if .Values.monitoring.enabled }}
{{- $metadata := include "ufaformer.metadata" . | fromYaml | merge (dict "labels" (deepCopy .Values.monitoring.labels)) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {{- include "ufaformer.workers" . | nindent 6 }}
  podMetricsEndpoints: [{port: monitor, interval: 15s}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- /* The operator names a PodMonitor's job NAMESPACE/NAME, so each release alerts on its own workers. */}}
  {{- .Files.Get "files/alerts.yaml" | replace `job="ufaformer"` (printf `job="%s/%s"` .Release.Namespace .Release.Name) | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels:
    {{- include "ufaformer.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  ufaformer.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
