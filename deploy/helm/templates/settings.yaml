{{- $settings := .Values.settings }}
{{- range $key, $value := $settings }}
{{- if or (hasSuffix "_password" $key) (and (eq $key "redis_url") (regexMatch "@|password=" (toString $value))) }}
{{- fail (printf "settings.%s would put a password in a ConfigMap: give UFAFORMER_%s in the Secret that envSecret names" $key (upper $key)) }}
{{- else if has $key (list "model" "monitor_host" "monitor_port") }}
{{- fail (printf "settings.%s is set by the chart" $key) }}
{{- end }}
{{- end }}
{{- range $key := list "bootstrap_servers" "input_topic" "group" "start" "processes" "drain_seconds" }}
{{- if hasKey $.Values.env (printf "UFAFORMER_%s" (upper $key)) }}
{{- fail (printf "give settings.%s, not a variable: the chart reads it too" $key) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ufaformer.metadata" . | nindent 2 }}
data:
  settings.toml: |
    {{- include "ufaformer.settings" . | trim | nindent 4 }}
