{{/* Each is generated once, and read back from the cluster on an upgrade. */}}
{{- $old := dict }}
{{- range list "internal" "mesh" "tls" "tokens" }}
  {{- $found := lookup "v1" "Secret" $.Release.Namespace (include "onbrief.name" (list $ .)) }}
  {{- $plain := dict }}
  {{- range $key, $value := $found.data }}{{ $_ := set $plain $key (b64dec $value) }}{{ end }}
  {{- $_ := set $old . $plain }}
{{- end }}
{{- $secrets := dict "internal" $old.internal "mesh" $old.mesh "tokens" dict }}

{{- range list "metrics-token" "postgres-password" "vllm-key" }}
  {{- $_ := merge $secrets.internal (dict . (randAlphaNum 40)) }}
{{- end }}

{{- $names := dict "mesh" list }}
{{- range list "generator" "judge" "embedder" "proposer" }}
  {{- $_ := set $names "mesh" (append $names.mesh (include "onbrief.name" (list $ .))) }}
{{- end }}
{{- if not .Values.tlsSecret }}
  {{- $api := include "onbrief.name" (list . "orchestrator") }}
  {{- $inNamespace := print $api "." .Release.Namespace }}
  {{- $_ := set $names "tls" (list $api $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc.cluster.local") "localhost") }}
  {{- $_ := set $secrets "tls" $old.tls }}
{{- end }}
{{- range $use, $hosts := $names }}
  {{- if not (get $secrets $use) }}
    {{- /* An authority each, whose key is thrown away, so that neither can vouch for anything else. */}}
    {{- $authority := genCA (print "onbrief-" $use) 3650 }}
    {{- $signed := genSignedCert (first $hosts) (list "127.0.0.1") $hosts 3650 $authority }}
    {{- $_ := set $secrets $use (dict "ca.crt" $authority.Cert "tls.crt" $signed.Cert "tls.key" $signed.Key) }}
  {{- end }}
{{- end }}

{{- $tenants := merge (deepCopy .Values.tenants) (dict "helm-test" (dict "max_runs" 1 "run" (dict "max_images" 4))) }}
{{- range $name, $tenant := $tenants }}
  {{- range $limit, $daily := $tenant.daily }}
    {{- if gt (dig "run" $limit (mulf $daily 2) $tenant | float64) (float64 $daily) }}
      {{- fail (printf "tenants.%s.daily.%s needs a run.%s that is no larger" $name $limit $limit) }}
    {{- end }}
  {{- end }}
  {{- $key := print $name ".generation" }}
  {{- $generation := $tenant.generation | default 1 | int | toString }}
  {{- $token := ternary (get $old.tokens $name) (randAlphaNum 40) (eq (get $old.tokens $key) $generation) }}
  {{- $_ := merge $secrets.tokens (dict $name $token $key $generation) }}
  {{- $_ := set (unset $tenant "generation") "tokens" (append ($tenant.tokens | default list) (sha256sum $token)) }}
{{- end }}
{{- $_ := set $secrets "tenants" (dict "tenants.toml" (toToml (dict "tenants" $tenants))) }}

{{- if .Values.storage.bundled }}
  {{- $url := printf "postgresql://postgres:%s@%s/postgres" (get $secrets.internal "postgres-password") (include "onbrief.name" (list . "postgres")) }}
  {{- $_ := set $secrets "database" (dict "ONBRIEF_STORAGE__DATABASE_URL" $url) }}
{{- end }}

{{- range $name, $data := ternary $secrets dict .Values.generateSecrets }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "onbrief.metadata" (list $ $name) | nindent 2 }}
  {{- if eq $name "internal" }}
  # The database's volume outlives the release, and is no use without its password.
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
data:
  {{- range $key, $value := $data }}
  {{ quote $key }}: {{ b64enc $value }}
  {{- end }}
{{- end }}
