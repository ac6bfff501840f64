{{/* Short enough for the Job's suffix. */}}
{{- define "cdcrelay.name" -}}
{{- ternary .Release.Name (printf "%s-cdcrelay" .Release.Name) (contains "cdcrelay" .Release.Name) | trunc 58 | trimSuffix "-" -}}
{{- end -}}

{{- define "cdcrelay.labels" -}}
app.kubernetes.io/name: cdcrelay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cdcrelay.selector" -}}
{{ include "cdcrelay.labels" . }}
app.kubernetes.io/component: relay
{{- end -}}

{{/*
The settings are variables, not a ConfigMap: a hook runs before one would exist, and a change restarts the pods.
Later maps in .settings win.
*/}}
{{- define "cdcrelay.env" -}}
{{- $given := dict -}}
{{- range .settings -}}
  {{- range $name, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $_ := set $given ($name | lower | replace "_" "-") (join "," $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if or (hasKey $given "retention") (hasKey $given "listen") -}}
  {{- fail "settings cannot hold retention, which goes at the top level, or listen, which the probes depend on" -}}
{{- end -}}
{{- if or (get $given "kafka-password") (regexMatch "://[^/@]*:[^/@]+@|password *=" (get $given "database-url")) -}}
  {{- fail "settings holds a password, which anyone who can list pods would see: put it in one of secrets, and name it in kafka-password-file, database-password-file or database-url-file" -}}
{{- end -}}
{{- if regexMatch "://[^:@]*:.+@" (get $given "rabbitmq-url") -}}
  {{- fail "settings.rabbitmq-url holds a password, which anyone who can list pods would see: put it in one of secrets, and name it in rabbitmq-password-file or rabbitmq-url-file" -}}
{{- end -}}
{{- if not (or (get $given "database-url") (get $given "database-url-file")) -}}
  {{- fail "set settings.database-url, or settings.database-url-file" -}}
{{- end -}}
{{- if not (or (get $given "rabbitmq-url") (get $given "rabbitmq-url-file")) -}}
  {{- $_ := required "set settings.brokers, or settings.rabbitmq-url and settings.exchange" (get $given "brokers") -}}
{{- else if get $given "brokers" -}}
  {{- fail "settings has both brokers and RabbitMQ's URL, and a relay has one destination: remove one of the two" -}}
{{- else -}}
  {{- $_ := required "set settings.exchange, the RabbitMQ exchange to publish to" (get $given "exchange") -}}
{{- end -}}
{{- $_ := set $given "retention" (required "choose a retention: the age at which published rows are deleted, such as 7d, or none to keep them for ever" .values.retention) -}}
{{- range $name, $value := $given }}
- name: CDCRELAY_{{ $name | upper | replace "-" "_" }}
  value: {{ $value | replace "$" "$$" | quote }}
{{- end }}
{{- with .values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* What the relay's pods and the hook's share. It ends within the container, for the caller to add to. */}}
{{- define "cdcrelay.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
imagePullSecrets: {{ toJson .values.imagePullSecrets }}
nodeSelector: {{ toJson .values.nodeSelector }}
tolerations: {{ toJson .values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
volumes:
{{- with .secrets }}
  - name: secrets
    projected:
      defaultMode: 288 # 0440
      sources:
        {{- range uniq . }}
        - secret: {name: {{ quote . }}}
        {{- end }}
  {{- range $i, $name := uniq . }}
  - name: secret-{{ $i }}
    secret: {secretName: {{ quote $name }}, defaultMode: 288}
  {{- end }}
{{- end }}
  - {name: tmp, emptyDir: {}} # for the temporary file of a large replay
containers:
  - name: cdcrelay
    image: {{ required "set image to the one that you built from the Dockerfile" .values.image | quote }}
    env:
      {{- include "cdcrelay.env" . | trim | nindent 6 }}
    resources: {{ toJson .values.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
    {{- if .secrets }}
      - {name: secrets, mountPath: /secrets, readOnly: true}
      {{- range $i, $name := uniq .secrets }}
      - {name: secret-{{ $i }}, mountPath: {{ printf "/run/secrets/%s" $name | quote }}, readOnly: true}
      {{- end }}
    {{- end }}
{{- end -}}
