{{- define "ufaformer.labels" -}}
app.kubernetes.io/name: ufaformer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ufaformer.metadata" -}}
name: {{ .Release.Name | quote }}
labels: {{- include "ufaformer.labels" . | nindent 2 }}
{{- end }}

{{/* Selects the workers, and not the pods of jobs. */}}
{{- define "ufaformer.workers" -}}
{{ include "ufaformer.labels" . }}
app.kubernetes.io/component: worker
{{- end }}

{{/* A value as a quoted string. Helm's own `quote` writes a million as 1e+06. */}}
{{- define "ufaformer.text" -}}
{{ kindIs "string" . | ternary . (toJson .) | toJson }}
{{- end }}

{{/* The settings as TOML, which reads JSON's strings, numbers and lists. Helm's `toToml` can write 20 as 20.0. */}}
{{- define "ufaformer.settings" -}}
{{- /* PyTorch would count the node's cores, not the pod's. */ -}}
{{- $threads := max 1 (div .Values.cpus .Values.settings.processes) -}}
{{- $derived := dict "threads" $threads "device" (.Values.gpus | empty | ternary "cpu" "cuda") -}}
{{- range $key, $value := mergeOverwrite $derived .Values.settings }}
{{- if kindIs "map" $value }}
{{- range $name, $entry := $value }}
{{ $key }}.{{ toJson $name }} = {{ include "ufaformer.text" $entry }}
{{- end }}
{{- else if not (kindIs "invalid" $value) }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* A pod's spec, ending inside its one container. It takes `root`, `size`, `args`, and `training` for that job. */}}
{{- define "ufaformer.pod" -}}
{{- $values := .root.Values -}}
{{- range $key := list "imagePullSecrets" "serviceAccountName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
automountServiceAccountToken: false
enableServiceLinks: false  # a Service named ufaformer-… would add UFAFORMER_* variables
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: cache, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- with $values.modelVolume }}
  - {{ merge (dict "name" "models") . | toJson }}
  {{- end }}
  {{- with $values.filesSecret }}
  - {name: secrets, secret: {secretName: {{ quote . }}, defaultMode: 288}}  # 0440
  {{- end }}
  {{- if .training }}
  - {name: shm, emptyDir: {medium: Memory}}  # data loaders pass batches through it
  {{- with $values.train.dataVolume }}
  - {{ merge (dict "name" "data") . | toJson }}
  {{- end }}
  {{- else }}
  - {name: settings, configMap: {name: {{ quote .root.Release.Name }}}}
  {{- end }}
containers:
  - name: ufaformer
    image: {{ quote $values.image }}
    args:
      {{- range .args }}
      - {{ include "ufaformer.text" . }}
      {{- end }}
    env:
      {{- if .training }}
      - {name: OMP_NUM_THREADS, value: "{{ max 1 (div .size.cpus (max 1 .size.gpus)) }}"}
      {{- else }}
      - {name: UFAFORMER_CONFIG, value: /etc/ufaformer/settings.toml}
      {{- end }}
      {{- range $name, $value := $values.env }}
      - {name: {{ quote $name }}, value: {{ include "ufaformer.text" $value }}}
      {{- end }}
    {{- with $values.envSecret }}
    envFrom: [{secretRef: {name: {{ quote . }}}}]
    {{- end }}
    resources:
      requests: {cpu: "{{ .size.cpus }}", memory: {{ quote .size.memory }}}
      limits:
        memory: {{ quote .size.memory }}
        {{- with .size.gpus }}
        {{ $values.gpuResource }}: "{{ . }}"
        {{- end }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: cache, mountPath: /cache}
      - {name: tmp, mountPath: /tmp}
      {{- if $values.modelVolume }}
      - {name: models, mountPath: /models, readOnly: {{ not .training }}}
      {{- end }}
      {{- if $values.filesSecret }}
      - {name: secrets, mountPath: /secrets, readOnly: true}
      {{- end }}
      {{- if .training }}
      - {name: shm, mountPath: /dev/shm}
      {{- if $values.train.dataVolume }}
      - {name: data, mountPath: /data, readOnly: true}
      {{- end }}
      {{- else }}
      - {name: settings, mountPath: /etc/ufaformer, readOnly: true}
      {{- end }}
{{- end }}

{{/* A Job cannot be edited, so it is named after its pod: a change makes a new one, and no change reruns nothing. */}}
{{- define "ufaformer.job" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .root.Release.Name | trunc 45 | trimSuffix "." }}-{{ .name }}-{{ list .pod .root.Values.podAnnotations | toJson | sha256sum | trunc 8 }}
  labels: {{- include "ufaformer.labels" .root | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "ufaformer.labels" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .name }}
      annotations: {{ toJson .root.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- .pod | indent 6 }}
{{- end }}
