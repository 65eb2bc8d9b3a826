package advice_test

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func TestEtcdctlForAContainer(t *testing.T) {
	inside := distro.TLS{CA: "/certs/ca"}
	for want, d := range map[string]distro.Docker{
		"docker exec e etcdctl --endpoints=https://127.0.0.1:2379 --cacert=/certs/ca defrag": {Name: "e", Etcdctl: true, TLS: inside},
		"docker exec -e ETCDCTL_CACERT=/certs/ca e etcdctl --endpoints=https://127.0.0.1:2379 defrag": {
			Name: "e", Etcdctl: true, TLS: inside, EtcdctlVariables: []string{"ETCDCTL_CACERT"},
		},
		"nsenter --net=/proc/7/ns/net etcdctl --endpoints=https://127.0.0.1:2379 --cacert=/srv/ca defrag": {Name: "e", TLS: inside},
	} {
		m := member(cluster("cp%s"), func(m *facts.Source) {
			m.Node, m.Holder = &distro.Node{Docker: &d, Live: true}, &source.Holder{PID: 7}
			m.Live = &health.Status{Door: health.Door{URL: "https://127.0.0.1:2379", TLS: distro.TLS{CA: "/srv/ca"}, Network: 7}}
		})
		if got := advice.Etcdctl(m, nil, "defrag").String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
