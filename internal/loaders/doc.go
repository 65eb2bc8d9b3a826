// Package loaders has etcd's own code read the files that this tool writes, before they are put to use.
package loaders

import _ "go.etcd.io/etcd/etcdutl/v3/snapshot"
