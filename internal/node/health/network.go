package health

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// dial connects as a client behind the door would.
func (d Door) dial(ctx context.Context, address string) (net.Conn, error) {
	if d.Network == 0 {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := network(d.Network).lookUp(ctx, host)
	for _, ip := range ips {
		var conn net.Conn
		if conn, err = network(d.Network).dial(ctx, "tcp", net.JoinHostPort(ip, port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// network is that of a process in a container. Dialling from within it needs no published port, reaches an etcd that
// listens only on its loopback, and cannot reach some other etcd that has the same port on the host.
type network int

// lines reads one of the container's files as words.
func (n network) lines(file string) (lines [][]string) {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root%s", n, file)) // the name is then not found
	for line := range strings.Lines(string(content)) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 1 {
			lines = append(lines, words)
		}
	}
	return lines
}

// lookUp goes by the container's hosts file and name server. Only those know the names of other containers.
func (n network) lookUp(ctx context.Context, host string) (ips []string, err error) {
	if net.ParseIP(host) != nil {
		return []string{host}, nil
	}
	for _, words := range append(n.lines("/etc/hosts"), []string{"127.0.0.1", "localhost"}) {
		if slices.Contains(words[1:], host) {
			ips = append(ips, words[0])
		}
	}
	if ips != nil {
		return ips, nil
	}
	for _, words := range n.lines("/etc/resolv.conf") {
		if words[0] == "nameserver" && net.ParseIP(words[1]) != nil {
			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
				return n.dial(ctx, protocol, net.JoinHostPort(words[1], "53"))
			}}
			return resolver.LookupHost(ctx, host+".") // the dot keeps this host's search domains out
		}
	}
	return nil, fmt.Errorf("the container knows no host named %s", host)
}
