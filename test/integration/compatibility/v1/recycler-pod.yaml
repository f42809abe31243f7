# A recycler pod, with the defaults that the API server adds.
kind: Pod
metadata:
  name: recycler-for-recycle-data
  namespace: default
  annotations:
    volume-controllers/recycles: 70348969-4115-4f81-81e2-51fa3704f6d4/0b392b2a-b068-4539-8de3-db36381c61e4
spec:
  volumes:
    - name: vol
      nfs:
        server: 127.0.0.1
        path: /export
  containers:
    - name: pv-recycler
      image: registry.k8s.io/build-image/debian-base:bookworm-v1.0.6
      command:
        - /bin/sh
      args:
        - '-c'
        - cd /scrub && find . -mindepth 1 -delete && [ -z "$(ls -A)" ]
      resources: {}
      volumeMounts:
        - name: vol
          mountPath: /scrub
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: IfNotPresent
  restartPolicy: Never
  terminationGracePeriodSeconds: 30
  activeDeadlineSeconds: 300
  dnsPolicy: ClusterFirst
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
