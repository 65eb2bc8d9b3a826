# What TestAllRisksAreWhatKubernetesThenDoes loses is named "lost", or "lost-" and something.
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: lost}}
---
{apiVersion: v1, kind: Secret, metadata: {name: lost, namespace: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: kept, namespace: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: lost, namespace: lost}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: lost-settings, namespace: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: lost, namespace: shop}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: token, namespace: shop, annotations: {kubernetes.io/service-account.name: lost}}}
---
{apiVersion: v1, kind: Service, metadata: {name: lost, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: db.example.com/v1, kind: Database, metadata: {name: lost, namespace: shop}}
---
{apiVersion: shop.example.com/v1, kind: Widget, metadata: {name: lost}}
---
{apiVersion: shop.example.com/v1, kind: Widget, metadata: {name: gear}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lost, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: lost}}
  template:
    metadata: {labels: {app: lost}}
    spec:
      containers: [{name: main, image: web.invalid/web:1}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: web.invalid/web:1}]
      volumes:
        - {name: needed, configMap: {name: lost-settings}}
        - {name: optional, secret: {secretName: never-made, optional: true}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: deleted, annotations: {pv.kubernetes.io/provisioned-by: none.invalid}}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete, csi: {driver: none.invalid, volumeHandle: lost-deleted}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: lost-deleted, namespace: shop}, spec: {volumeName: deleted, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: retained, annotations: {pv.kubernetes.io/provisioned-by: none.invalid}}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, csi: {driver: none.invalid, volumeHandle: lost-retained}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: lost-retained, namespace: shop}, spec: {volumeName: retained, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: owned, annotations: {pv.kubernetes.io/provisioned-by: none.invalid}}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete, csi: {driver: none.invalid, volumeHandle: owned}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: owned, namespace: shop}, spec: {volumeName: owned, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
