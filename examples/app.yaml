# A claim and a pod that mounts it. To grow it:
#   kubectl patch pvc app -p '{"spec":{"resources":{"requests":{"storage":"5Gi"}}}}'
# Above 1Ti the driver refuses, and the claim says ControllerResizeInfeasible until you ask for less.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: app
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: app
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
        claimName: app
