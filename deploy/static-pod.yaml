# For /etc/kubernetes/manifests on each control-plane host; see docs/guides/install.md. It needs no scheduler, pod network or Service.
apiVersion: v1
kind: Pod
metadata:
  name: volume-controllers
  namespace: kube-system
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: controller
      image: registry.example.com/volume-controllers:0.2.0
      args:
        - run
        - --kubeconfig=/etc/kubernetes/volume-controllers.conf
        # The namespace of the release that holds the rights and the admission policies.
        - --leader-elect-resource-namespace=volume-controllers
        - --metrics-bind-address=127.0.0.1:10280
      startupProbe:
        httpGet: { host: 127.0.0.1, port: 10280, path: /healthz }
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        httpGet: { host: 127.0.0.1, port: 10280, path: /healthz }
        timeoutSeconds: 10
        failureThreshold: 6
      resources:
        requests: { cpu: 20m, memory: 128Mi }
        limits: { memory: 1Gi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: kubeconfig, mountPath: /etc/kubernetes/volume-controllers.conf, readOnly: true }
  volumes:
    - name: kubeconfig
      hostPath: { path: /etc/kubernetes/volume-controllers.conf, type: File }
