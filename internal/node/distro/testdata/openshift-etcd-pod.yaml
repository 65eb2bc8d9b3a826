apiVersion: v1
kind: Pod
metadata:
  name: etcd
  namespace: openshift-etcd
spec:
  containers:
  - name: etcdctl
    command: ["/bin/bash", "-c", "trap TERM INT; sleep infinity & wait"]
  - name: etcd
    image: quay.io/openshift-release-dev/ocp-v4.0-art-dev@sha256:0123456789abcdef
    command:
    - /bin/sh
    - -c
    - |
      #!/bin/sh
      set -euo pipefail
      etcdctl member list || true
      export ETCD_NAME=${NODE_master_0_ETCD_NAME}
      env | grep ETCD | grep -v NODE
      exec nice -n -19 ionice -c2 -n0 etcd \
        --logger=zap \
        --initial-advertise-peer-urls=https://${NODE_master_0_IP}:2380 \
        --advertise-client-urls=https://${NODE_master_0_IP}:2379 \
        --listen-peer-urls=https://0.0.0.0:2380 || mv /etc/kubernetes/etcd-backup-dir/etcd-member.yaml /etc/kubernetes/manifests
    env:
    - {name: ETCD_DATA_DIR, value: /var/lib/etcd}
    - {name: ETCD_QUOTA_BACKEND_BYTES, value: "8589934592"}
    - {name: NODE_master_0_ETCD_NAME, value: master-0}
    - {name: NODE_master_0_IP, value: 10.0.0.7}
    volumeMounts:
    - {mountPath: /var/lib/etcd/, name: data-dir}
  volumes:
  - name: data-dir
    hostPath: {path: /var/lib/etcd}
