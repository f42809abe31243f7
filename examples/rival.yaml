# After app.yaml: this pod wants the same volume on the other node, and waits until pod app is deleted.
#   volume-controllers explain pod/rival
apiVersion: v1
kind: Pod
metadata:
  name: rival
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
        claimName: app
