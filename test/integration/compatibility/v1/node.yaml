# A NotReady Node with an iSCSI disk that no pod wants, and a Fibre Channel disk that one does.
kind: Node
metadata:
  name: direct-a
  annotations:
    volume-controllers/attachments: '[{"volume":"kubernetes.io/iscsi/127.0.0.1:3260:iqn.2001-04.com.example:disk:0","claims":["direct/iscsi"],"pods":["c94a93f6-d59c-4b18-bb6a-12365e43d98a"],"class":"direct","forceDetachAfter":"1h","strandedSince":"2026-12-25T19:31:24.729Z"},{"volume":"kubernetes.io/fc/[500a0982991b8dc5]:1","manyNodes":true,"claims":["direct/fc"],"pods":["53e6f243-c7f2-460d-b0dc-fe380be779c8"],"class":"direct","forceDetachAfter":"1h"}]'
    volumes.kubernetes.io/controller-managed-attach-detach: 'true'
status:
  conditions:
    - type: Ready
      status: Unknown
  volumesInUse:
    - kubernetes.io/iscsi/127.0.0.1:3260:iqn.2001-04.com.example:disk:0
    - kubernetes.io/fc/[500a0982991b8dc5]:1
  volumesAttached:
    - name: kubernetes.io/iscsi/127.0.0.1:3260:iqn.2001-04.com.example:disk:0
      devicePath: ''
    - name: kubernetes.io/fc/[500a0982991b8dc5]:1
      devicePath: ''
