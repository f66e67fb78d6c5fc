{{- with .Values.monitoring }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "onbrief.metadata" (list $ "metrics") | fromYaml | merge (dict "labels" (deepCopy .labels)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: onbrief, app.kubernetes.io/instance: {{ $.Release.Name }}}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      authorization:
        credentials: {name: {{ include "onbrief.name" (list $ "internal") }}, key: metrics-token}
      relabelings:
        - {targetLabel: release, replacement: {{ $.Release.Name }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "onbrief.metadata" (list $ "rules") | fromYaml | merge (dict "labels" (deepCopy .labels)) | toYaml | nindent 2 }}
spec:
  {{- $.Files.Get "files/rules.yaml" | replace `release!=""` (include "onbrief.scope" $) | fromYaml | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "onbrief.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  onbrief.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
