{{- with .Values.replay.args }}
{{- if not (regexMatch `"--to-topic["=]` (toJson .)) }}
{{- fail "replay.args needs --to-topic: printed reports would put the words of posts in the pod's log" }}
{{- end }}
{{- $args := concat (list "replay" "--model" ($.Values.replay.model | default $.Values.model) "--topic" $.Values.settings.input_topic) . }}
{{- $pod := include "ufaformer.pod" (dict "root" $ "size" $.Values "args" $args) }}
{{ include "ufaformer.job" (dict "root" $ "name" "replay" "pod" $pod) }}
{{- end }}
{{- with .Values.train.args }}
{{- $size := $.Values.train }}
{{- if not (and $.Values.modelVolume (regexMatch `"--output(=|",")/models/` (toJson .))) }}
{{- fail "train.args needs an --output under /models/, and modelVolume: anywhere else the bundle ends with the pod" }}
{{- end }}
{{- $pod := include "ufaformer.pod" (dict "root" $ "size" $size "args" (prepend . "train") "training" true) }}
{{- if gt (int $size.gpus) 1 }}
{{- $pod = printf "%s\n    command: [torchrun, --standalone, --nproc-per-node=%d, -m, ufaformer]" $pod (int $size.gpus) }}
{{- end }}
---
{{ include "ufaformer.job" (dict "root" $ "name" "train" "pod" $pod) }}
{{- end }}
