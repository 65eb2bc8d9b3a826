package drill

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/guard"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// member is one embedded etcd on loopback.
type member struct {
	name, dir string
	peer      url.URL
	server    *embed.Etcd
	client    *clientv3.Client
}

type cluster []*member

func loopback(port int) url.URL { return url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", port)} }

// reservePort listens below the ports that the kernel gives to outgoing connections. One of those could take a member's
// port while the member is stopped.
func reservePort(ctx context.Context) (l net.Listener, err error) {
	for range 100 {
		if l, err = new(net.ListenConfig).Listen(ctx, "tcp", loopback(14000+rand.IntN(5000)).Host); err == nil {
			break
		}
	}
	return l, err
}

func newCluster(ctx context.Context, dir string) (cluster, error) {
	var c cluster
	for _, name := range []string{"m1", "m2", "m3"} {
		l, err := reservePort(ctx)
		if err != nil {
			return nil, err
		}
		defer l.Close()
		c = append(c, &member{name: name, dir: filepath.Join(dir, name), peer: url.URL{Scheme: "http", Host: l.Addr().String()}})
	}
	return c, nil
}

func (c cluster) config(m *member, lg *zap.Logger) *embed.Config {
	config := embed.NewConfig()
	config.Name, config.Dir, config.ZapLoggerBuilder = m.name, m.dir, embed.NewZapLoggerBuilder(lg)
	config.ListenPeerUrls, config.AdvertisePeerUrls = []url.URL{m.peer}, []url.URL{m.peer}
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{loopback(0)}, []url.URL{loopback(0)}
	var pairs []string
	for _, other := range c {
		pairs = append(pairs, other.name+"="+other.peer.String())
	}
	config.InitialCluster = strings.Join(pairs, ",")
	// Frequent snapshots bring on the fault sooner. The drill stops its members cleanly, so it needs no fsync.
	config.SnapshotCount, config.UnsafeNoFsync, config.EnableGRPCGateway = 100, true, false
	return config
}

// launch starts one member, and returns as an error whatever it dies with.
func (c cluster) launch(m *member) error {
	guard := guard.New()
	return guard.Run(func() (err error) {
		m.server, err = embed.StartEtcd(c.config(m, guard.Logger))
		return err
	})
}

func (c cluster) start(ctx context.Context) error {
	if _, err := session.Each(c, func(m *member) (bool, error) { return true, c.launch(m) }); err != nil {
		return err
	}
	for _, m := range c {
		select {
		case <-m.server.Server.ReadyNotify():
		case <-ctx.Done():
			return fmt.Errorf("%s did not become ready: %w", m.name, ctx.Err())
		}
		var err error
		if m.client, err = workload.Dial(clientv3.Config{Endpoints: []string{m.server.Clients[0].Addr().String()}}); err != nil {
			return err
		}
	}
	return nil
}

func (c cluster) stop() {
	// A leader that stops first would wait to hand over to peers that are stopping too.
	for _, leaders := range []bool{false, true} {
		for _, m := range c {
			if m.server != nil && (leaders || m.server.Server.Leader() != m.server.Server.MemberID()) {
				if m.client != nil {
					m.client.Close()
				}
				m.server.Server.HardStop()
				m.server.Close()
				m.server, m.client = nil, nil
			}
		}
	}
}
