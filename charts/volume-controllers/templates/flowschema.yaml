{{- /* Outside kube-system, a ServiceAccount's requests get the level workload-low. These are kube-controller-manager's. */}}
{{- if and .Values.flowSchema.enabled (include "volume-controllers.replacing" .) (not .Values.dryRun.enabled) }}
{{- $subjects := list }}
{{- range $component, $_ := include "volume-controllers.workloads" . | fromYaml }}
{{- $account := dict "name" (include "volume-controllers.account" (dict "root" $ "component" $component)) "namespace" $.Release.Namespace }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "serviceAccount" $account) | uniq }}
{{- end }}
{{- range .Values.rbac.extraUsers }}
{{- $subjects = append $subjects (dict "kind" "User" "user" (dict "name" .)) }}
{{- end }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "volume-controllers.metadata" (dict "root" . "component" "leases" "clusterScoped" true) }}
spec:
  priorityLevelConfiguration: { name: leader-election }
  matchingPrecedence: 150
  distinguisherMethod: { type: ByUser }
  rules:
    - subjects: {{- toYaml $subjects | nindent 8 }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ quote .Release.Namespace }}]
        {{- if .Values.takeover.enabled }}
        # A claim that is late restarts kube-controller-manager.
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, patch]
          namespaces: [kube-system]
        {{- end }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "volume-controllers.metadata" (dict "root" . "component" "work" "clusterScoped" true) }}
spec:
  priorityLevelConfiguration: { name: workload-high }
  matchingPrecedence: 850
  distinguisherMethod: { type: ByNamespace }
  rules:
    - subjects: {{- toYaml $subjects | nindent 8 }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
