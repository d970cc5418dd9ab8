{{- $scaling := .Values.autoscaling }}
{{- $settings := .Values.settings }}
{{- if $scaling.enabled }}
{{- $most := divf $scaling.partitions $settings.processes | ceil | int }}
{{- if gt (int $scaling.minReplicas) $most }}
{{- fail (printf "autoscaling.minReplicas is more than the %d pods that autoscaling.partitions can keep busy" $most) }}
{{- end }}
{{- if and (ne ($settings.security_protocol | default "PLAINTEXT") "PLAINTEXT") (not $scaling.authentication) }}
{{- fail "KEDA connects to the broker itself: name a TriggerAuthentication in autoscaling.authentication" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "ufaformer.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ quote .Release.Name }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $most }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:  # slowly: a pod takes minutes to come back, and each change rebalances the group
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ nospace $settings.bootstrap_servers | quote }}
        topic: {{ include "ufaformer.text" $settings.input_topic }}
        consumerGroup: {{ include "ufaformer.text" $settings.group }}
        offsetResetPolicy: {{ quote $settings.start }}
        lagThreshold: {{ include "ufaformer.text" $scaling.lagPerReplica }}
        allowIdleConsumers: "false"
        excludePersistentLag: "true"  # more pods do not move a partition that is waiting out an outage
      {{- with $scaling.authentication }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
