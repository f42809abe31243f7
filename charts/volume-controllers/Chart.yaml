apiVersion: v2
name: volume-controllers
description: Kubernetes' volume controllers (attach-detach, PV binder, expand), run outside kube-controller-manager
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [storage, csi, persistent-volume, controller]
icon: data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E%3Cpath fill='%23326ce5' d='M2 4a6 3 0 0 1 12 0v8a6 3 0 0 1-12 0z'/%3E%3C/svg%3E
