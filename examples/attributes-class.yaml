# After app.yaml, on Kubernetes 1.34 or later. To apply the class to the volume:
#   kubectl patch pvc app -p '{"spec":{"volumeAttributesClassName":"fast"}}'
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: fast
driverName: test.csi.volume-controllers
parameters:
  iops: '9000'
