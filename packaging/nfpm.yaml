# Run by packaging/dist, in the folder that it has filled for one platform.
name: etcd-rescue
version: ${VERSION}
version_schema: none
release: "1"
arch: ${ARCH}
platform: linux
section: admin
priority: optional
maintainer: The etcd-rescue project
description: |-
  Offline disaster recovery for etcd
  Opens the data dirs of stopped members, says what is wrong, mends what can be
  mended, and restores whole clusters.
contents:
  - {src: etcd-rescue, dst: /usr/bin/etcd-rescue}
  - {src: man/*.1.gz, dst: /usr/share/man/man1/}
  - {src: completions/etcd-rescue.bash, dst: /usr/share/bash-completion/completions/etcd-rescue}
  - {src: completions/etcd-rescue.fish, dst: /usr/share/fish/vendor_completions.d/etcd-rescue.fish}
  - {src: completions/etcd-rescue.zsh, dst: /usr/share/zsh/vendor-completions/_etcd-rescue, packager: deb}
  - {src: completions/etcd-rescue.zsh, dst: /usr/share/zsh/site-functions/_etcd-rescue, packager: rpm}
  - {dst: /usr/share/doc/etcd-rescue, type: dir}
  - {src: README.md, dst: /usr/share/doc/etcd-rescue/README.md}
  - {src: docs, dst: /usr/share/doc/etcd-rescue/docs, type: tree}
# Every dpkg and rpm still in use reads gzip.
deb:
  compression: gzip
  fields:
    Suggests: openssh-client
rpm:
  compression: gzip
  buildhost: reproducible
