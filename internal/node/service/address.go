package service

import (
	"context"
	"net"
	"net/url"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

var hasAddressOp = remote.Define("has-address", func(ctx context.Context, _ *remote.Session, urls []string) (bool, error) {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return false, err
	}
	isOwn := func(ip net.IP) bool {
		return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool { n, ok := a.(*net.IPNet); return ok && n.IP.Equal(ip) })
	}
	return slices.ContainsFunc(urls, func(text string) bool {
		u, err := url.Parse(text)
		if err != nil {
			return false
		}
		ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", u.Hostname()) // a name that does not resolve is not this host's
		return slices.ContainsFunc(ips, isOwn)
	}), nil
})

// HasAddress reports whether one of some URLs leads to the host itself. It dials none of them.
func HasAddress(ctx context.Context, h *remote.Host, urls []string) (bool, error) {
	return hasAddressOp.Call(ctx, h, urls)
}
