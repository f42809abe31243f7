# One volume on both nodes at once.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-a
spec:
  nodeSelector:
    kubernetes.io/hostname: node-a
  containers:
    - name: app
      image: none
      volumeMounts: [{ name: data, mountPath: /data }]
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: shared
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-b
spec:
  nodeSelector:
    kubernetes.io/hostname: node-b
  containers:
    - name: app
      image: none
      volumeMounts: [{ name: data, mountPath: /data }]
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: shared
