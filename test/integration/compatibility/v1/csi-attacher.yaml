# What csi-attacher stores. The record of attach-detach is left out, since it would tell the handle too.
attachment:
  kind: VolumeAttachment
  metadata:
    name: csi-64ceed0dccccd5fec6a722535c5d67d5455aad7de629c6780612a866fc1def19
    annotations:
      csi.alpha.kubernetes.io/node-id: i-0abc
      volume-controllers/published: '{"volumeHandle":"files","secretRef":{"name":"publish","namespace":"sidecar"}}'
    finalizers:
      - external-attacher/sidecar-csi-example-com
  spec:
    attacher: sidecar.csi.example.com
    source:
      persistentVolumeName: sidecar-files
    nodeName: sidecar-a
  status:
    attached: true
    attachmentMetadata:
      attachment: files@i-0abc
volumeFinalizers:
  - external-attacher/sidecar-csi-example-com
