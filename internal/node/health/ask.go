// Package health asks running members how they are, each from its own host and with its own TLS files. It only reads.
package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

type request struct {
	Node *distro.Node
	// Revision is the one to hash at, or 0 for no hash.
	Revision int64
}

// status is one member's answer.
type status struct {
	// Problem says why there is no answer.
	Problem        string
	Member, Leader etcd.ID
	Revision       int64
	Hash           uint32
	Compacted      int64
	// NeedsAuth is set when auth keeps the answer, or the hash, from us.
	NeedsAuth bool
}

const (
	statusTimeout = 2 * time.Second
	hashTimeout   = statusTimeout + time.Minute
)

var errNoQuorum = errors.New("it does not serve clients yet, as when it cannot reach enough of its peers")

var askOp = remote.Define("health", func(ctx context.Context, _ *remote.Session, r request) (status, error) {
	timeout := statusTimeout
	if r.Revision > 0 {
		timeout = hashTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	h, err := ask(ctx, r)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errNoQuorum
	}
	switch known := rpctypes.Error(err); {
	case known == nil:
	case errors.Is(known, rpctypes.ErrUserEmpty), errors.Is(known, rpctypes.ErrPermissionDenied):
		h.NeedsAuth = true
	default:
		h.Problem = fmt.Sprintf("%s: %v", endpoint(r.Node), err)
	}
	return h, nil
})

// endpoint is where the node's own etcd listens.
func endpoint(n *distro.Node) string {
	for _, listen := range strings.Split(n.Flags["listen-client-urls"], ",") {
		u, err := url.Parse(listen)
		if err != nil || u.Host == "" {
			continue
		}
		if wildcard := u.Hostname() == "0.0.0.0" || u.Hostname() == "::"; !wildcard {
			return listen
		}
	}
	return cmp.Or(append(slices.Clone(n.ClientURLs), "http://localhost:2379")...)
}

// probeDial names a refused connection or a bad certificate, both of which etcd's client reports only as a timeout.
func probeDial(ctx context.Context, at string, config *tls.Config) error {
	u, err := url.Parse(at)
	if err != nil || !strings.HasPrefix(u.Scheme, "http") {
		return err
	}
	dial := new(net.Dialer).DialContext
	if config != nil {
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", u.Host)
	if err != nil {
		return err
	}
	conn.Close()
	return nil
}

func ask(ctx context.Context, r request) (h status, err error) {
	at := endpoint(r.Node)
	config := clientv3.Config{
		Endpoints: []string{at}, Logger: zap.NewNop(), Context: ctx,
		DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	}
	if strings.HasPrefix(at, "https") {
		files := transport.TLSInfo{TrustedCAFile: r.Node.TLS.CA, CertFile: r.Node.TLS.Cert, KeyFile: r.Node.TLS.Key}
		if config.TLS, err = files.ClientConfig(); err != nil {
			return h, err
		}
	}
	if err := probeDial(ctx, at, config.TLS); err != nil {
		return h, err
	}
	client, err := clientv3.New(config)
	if err != nil {
		return h, err
	}
	defer client.Close()
	answer, err := client.Status(ctx, at)
	if err != nil {
		return h, err
	}
	h = status{Member: etcd.ID(answer.Header.MemberId), Leader: etcd.ID(answer.Leader), Revision: answer.Header.Revision}
	if r.Revision == 0 {
		return h, nil
	}
	if r.Revision == h.Revision {
		// A restored member's revision is its compact revision, which early patches of 3.5 hash only as "the current one".
		// server/mvcc/kvstore.go refuses it in 3.5.4, and not in 3.5.16.
		r.Revision = 0
	}
	hash, err := client.HashKV(ctx, at, r.Revision)
	if err == nil {
		h.Hash, h.Compacted = hash.Hash, hash.CompactRevision
	}
	return h, err
}
