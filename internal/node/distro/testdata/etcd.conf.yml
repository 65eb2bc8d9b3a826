name: 'infra1'
data-dir: /data/etcd
wal-dir: /data/wal
quota-backend-bytes: 8589934592
initial-advertise-peer-urls: http://10.0.1.10:2380
advertise-client-urls: http://10.0.1.10:2379
discovery:
