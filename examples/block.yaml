# A raw block volume that one pod at a time may use.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: raw
spec:
  accessModes: [ReadWriteOncePod]
  volumeMode: Block
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: raw
spec:
  nodeSelector:
    kubernetes.io/hostname: node-b
  containers:
    - name: app
      image: none
      volumeDevices: [{ name: data, devicePath: /dev/data }]
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: raw
