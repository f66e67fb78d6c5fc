{{- $self := list . "orchestrator" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "onbrief.metadata" $self | nindent 2 }}
  annotations: {{ toJson .Values.storage.serviceAccountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "onbrief.metadata" $self | nindent 2 }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "onbrief.metadata" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "onbrief.name" $self }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "onbrief.name" $self }}, namespace: {{ .Release.Namespace }}}
