{{- if include "volume-controllers.hasTest" . }}
{{- $name := printf "%s-test" (include "volume-controllers.fullname" .) }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $own := dict "root" . "component" "test" "annotations" $hook }}
{{- include "volume-controllers.serviceAccount" $own }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "persistentvolumeclaims") "resourceNames" (list $name) "verbs" (list "get" "delete") }}
{{- include "volume-controllers.grant" (merge (dict "rules" (list $rule)) $own) }}
---
# The claim comes first: one that an interrupted test left must go before its volume can.
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "volume-controllers.metadata" $own }}
spec:
  storageClassName: {{ quote $name }}
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Mi }
---
# Nothing mounts it, so neither its class nor its driver needs to exist.
apiVersion: v1
kind: PersistentVolume
{{ include "volume-controllers.metadata" (dict "root" . "component" "test" "clusterScoped" true "annotations" (merge (dict "helm.sh/hook-weight" "1") $hook)) }}
spec:
  storageClassName: {{ quote $name }}
  accessModes: [ReadWriteOnce]
  capacity: { storage: 1Mi }
  persistentVolumeReclaimPolicy: Retain
  csi:
    driver: volume-controllers.invalid
    volumeHandle: {{ quote $name }}
---
apiVersion: v1
kind: Pod
{{ include "volume-controllers.metadata" (dict "root" . "component" "test" "labels" .Values.podLabels "annotations" (merge (dict "helm.sh/hook-weight" "2" "helm.sh/hook-output-log-policy" "hook-failed") $hook (.Values.podAnnotations | default dict))) }}
spec:
  serviceAccountName: {{ include "volume-controllers.account" $own | quote }}
  restartPolicy: Never
  {{- include "volume-controllers.podSpec" $own | nindent 2 }}
  containers:
    - name: test
      {{- include "volume-controllers.container" . | nindent 6 }}
      command: [node, --input-type=module, --eval]
      args:
        - | {{- .Files.Get "files/await-bound.mjs" | nindent 10 }}
      env:
        - { name: NAMESPACE, value: {{ quote .Release.Namespace }} }
        - { name: CLAIM, value: {{ quote $name }} }
        - { name: NODE_EXTRA_CA_CERTS, value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt }
        {{- with include "volume-controllers.env" . | trim }}
        {{- . | nindent 8 }}
        {{- end }}
      resources: {{- toYaml (.Values.resources | default dict) | nindent 8 }}
{{- end }}
