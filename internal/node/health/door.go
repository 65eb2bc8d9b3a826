package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Door is how a client on some host reaches one member.
type Door struct {
	URL string `json:"url"`
	// ServerName is the name in the member's certificate, where that is not the URL's.
	ServerName string     `json:"server_name,omitempty"`
	TLS        distro.TLS `json:"tls"`
	// Network is a process in the container from within which URL is dialled, or 0 for the host.
	Network int `json:"network_of_pid,omitempty"`
}

// Login is an etcd user. The zero value is none.
type Login struct{ User, Password string }

// ownDoor is an address of this host on which an etcd with these flags listens. The advertised one may lead elsewhere,
// such as to a load balancer.
func ownDoor(flags distro.Flags, files distro.TLS) Door {
	door := Door{URL: "http://localhost:2379", TLS: files}
	for listen := range strings.SplitSeq(flags["listen-client-urls"], ",") {
		u, err := url.Parse(strings.TrimSpace(listen))
		if err != nil || u.Scheme == "" {
			continue
		}
		if !net.ParseIP(u.Hostname()).IsUnspecified() {
			return Door{URL: u.String(), TLS: files}
		}
		u.Host = net.JoinHostPort("127.0.0.1", u.Port())
		door.URL = u.String()
		advertised, _, _ := strings.Cut(flags["advertise-client-urls"], ",")
		if a, err := url.Parse(advertised); err == nil && u.Scheme == "https" {
			door.ServerName = a.Hostname()
		}
	}
	return door
}

// Secure reports whether the door needs TLS.
func (d Door) Secure() bool {
	return strings.HasPrefix(d.URL, "https:") || strings.HasPrefix(d.URL, "unixs:")
}

func (d Door) tlsConfig() (*tls.Config, error) {
	if !d.Secure() {
		return nil, nil
	}
	return transport.TLSInfo{TrustedCAFile: d.TLS.CA, CertFile: d.TLS.Cert, KeyFile: d.TLS.Key, ServerName: d.ServerName}.ClientConfig()
}

// Open connects. Logging in makes a raft entry, so a login is given only where auth leaves no other way.
func (d Door) Open(ctx context.Context, login Login) (*clientv3.Client, error) {
	config, err := d.tlsConfig()
	if err != nil {
		return nil, err
	}
	if err := d.knock(ctx, config); err != nil {
		return nil, err
	}
	options := []grpc.DialOption{grpc.WithNoProxy()}
	if d.ServerName != "" {
		options = append(options, grpc.WithAuthority(d.ServerName))
	}
	if d.Network != 0 {
		options = append(options, grpc.WithContextDialer(d.dial))
	}
	settings := clientv3.Config{Endpoints: []string{d.URL}, TLS: config, Logger: zap.NewNop(), DialOptions: options}
	if login.User != "" {
		settings.Username, settings.Password, settings.DialTimeout = login.User, login.Password, patience
	}
	return clientv3.New(settings)
}

// knock names a refused connection or a bad certificate, both of which etcd's client reports only as a timeout.
func (d Door) knock(ctx context.Context, config *tls.Config) error {
	u, err := url.Parse(d.URL)
	if err != nil || !strings.HasPrefix(u.Scheme, "http") {
		return err
	}
	conn, err := d.dial(ctx, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme)))
	if err != nil {
		return err
	}
	defer conn.Close()
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.ServerName = cmp.Or(config.ServerName, u.Hostname())
	secure := tls.Client(conn, config)
	defer secure.Close()
	return secure.HandshakeContext(ctx)
}
