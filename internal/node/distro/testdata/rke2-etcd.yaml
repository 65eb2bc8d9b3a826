apiVersion: v1
kind: Pod
metadata:
  annotations:
    etcd.k3s.io/initial: '{"initial-cluster":"n1-3f2a9c1e=https://10.0.0.5:2380","initial-cluster-state":"new"}'
  name: etcd
  namespace: kube-system
spec:
  containers:
  - args:
    - --config-file=/var/lib/rancher/rke2/server/db/etcd/config
    command:
    - etcd
    image: rancher/hardened-etcd:v3.5.21-k3s1-build20250612
    name: etcd
    volumeMounts:
    - mountPath: /var/lib/rancher/rke2/server/db/etcd
      name: dir0
    - mountPath: /var/lib/rancher/rke2/server/db/etcd/config
      name: file0
  volumes:
  - hostPath:
      path: /var/lib/rancher/rke2/server/db/etcd
    name: dir0
  - hostPath:
      path: /var/lib/rancher/rke2/server/db/etcd/config
    name: file0
