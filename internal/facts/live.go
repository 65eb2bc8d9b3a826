package facts

import "github.com/etcdrescue/etcd-rescue/internal/node/health"

// Query is the question to put to the etcd that runs on this source.
func (m *Source) Query() health.Query {
	return health.Query{DataDir: m.Dir, Node: m.Node, Member: m.ID()}
}
