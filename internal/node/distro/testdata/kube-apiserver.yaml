apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
  namespace: kube-system
spec:
  containers:
  - name: kube-apiserver
    command:
    - kube-apiserver
    - --etcd-servers=https://127.0.0.1:2379
    - --encryption-provider-config=/etc/kubernetes/enc/enc.yaml
    volumeMounts:
    - mountPath: /etc/kubernetes/enc
      name: enc
  volumes:
  - name: enc
    hostPath:
      path: /etc/secret
