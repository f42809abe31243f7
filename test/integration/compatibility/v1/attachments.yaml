# VolumeAttachments as attach-detach left them. Each case has its own namespace, class and driver.
held:
  kind: VolumeAttachment
  metadata:
    name: csi-c4a57cafc1c35720d75ad05b18069767d28acaec322941061dd5383a2ac4f7df
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/held.csi.example.com^data","claims":["held/data"],"pods":["0db8d7f9-cfae-45fc-95eb-2313c13f508f"],"class":"held"}'
  spec:
    attacher: held.csi.example.com
    source:
      persistentVolumeName: held-data
    nodeName: held-a
  status:
    attached: true
shared:
  kind: VolumeAttachment
  metadata:
    name: csi-9de1b0521209ccf87c7d7cee1f36d77eb77c2a7f22e426e85769bfe7145d3e3d
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/shared.csi.example.com^data","manyNodes":true,"claims":["shared/data"],"pods":["b3ef3f30-9723-43e0-a1a7-04986485b5f3"],"class":"shared"}'
  spec:
    attacher: shared.csi.example.com
    source:
      persistentVolumeName: shared-data
    nodeName: shared-a
  status:
    attached: true
stranded:
  kind: VolumeAttachment
  metadata:
    name: csi-a5915167062419d9d29f497b22aff21e6380ee186b842c894da2d4a1f3878621
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/stranded.csi.example.com^data","claims":["stranded/data"],"pods":["3b56d92e-34d6-4752-a112-d8832711e3b0"],"class":"stranded","forceDetachAfter":"1h","strandedSince":"2026-12-25T19:31:24.578Z"}'
  spec:
    attacher: stranded.csi.example.com
    source:
      persistentVolumeName: stranded-data
    nodeName: stranded-a
  status:
    attached: true
never:
  kind: VolumeAttachment
  metadata:
    name: csi-16b2c2a81d2eba8f466cbaf15e45761efaa86902b43117b3c3db19af3a4d1588
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/never.csi.example.com^data","claims":["never/data"],"pods":["d71befe4-89c5-401d-8a9e-e715ac52af53"],"class":"never","forceDetachAfter":"never","strandedSince":"2026-12-25T19:31:24.695Z"}'
  spec:
    attacher: never.csi.example.com
    source:
      persistentVolumeName: never-data
    nodeName: never-a
  status:
    attached: true
in-use:
  kind: VolumeAttachment
  metadata:
    name: csi-0a94e28faab1a1a1498b4c3b1fd5598b9ca11f3c159ab66f8980d59433382eba
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/in-use.csi.example.com^data","claims":["in-use/data"],"pods":["8e67dd31-f0b6-4b00-be2f-6fdfb8f70f74"],"class":"in-use","forceDetachAfter":"1h","strandedSince":"2026-12-25T19:31:25.722Z","nodeDeletedAt":"2026-12-25T19:31:25.665Z","nodeLastSeen":"in-use"}'
  spec:
    attacher: in-use.csi.example.com
    source:
      persistentVolumeName: in-use-data
    nodeName: in-use-a
  status:
    attached: true
unused:
  kind: VolumeAttachment
  metadata:
    name: csi-f4e917970f6465d9c16be9e84e808b6d4855130d71015507256f0c04de102f78
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/unused.csi.example.com^data","claims":["unused/data"],"pods":["898161d9-9624-496c-9d25-d2112fb88fb3"],"class":"unused","forceDetachAfter":"1h","nodeDeletedAt":"2026-12-25T19:31:25.810Z","nodeLastSeen":"unused"}'
  spec:
    attacher: unused.csi.example.com
    source:
      persistentVolumeName: unused-data
    nodeName: unused-a
  status:
    attached: true
fenced:
  kind: VolumeAttachment
  metadata:
    name: csi-707b5ab1f7dd1c576e0a7d2c5a3080b80a345b8ba243fbe5dc21bb4db707187b
    annotations:
      volume-controllers/attachment: '{"volume":"kubernetes.io/csi/fenced.csi.example.com^data","claims":["fenced/data"],"pods":["2e33d442-f83e-4fbd-bf6e-0e77c6dea075"],"class":"fenced","forceDetachAfter":"1h","strandedSince":"2026-12-25T19:31:25.899Z","nodeDeletedAt":"2026-12-25T19:31:25.829Z","nodeLastSeen":"fenced"}'
  spec:
    attacher: fenced.csi.example.com
    source:
      persistentVolumeName: fenced-data
    nodeName: fenced-a
  status:
    attached: true
