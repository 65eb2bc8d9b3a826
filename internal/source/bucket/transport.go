package bucket

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

const (
	connectTimeout = 15 * time.Second
	// silenceTimeout ends a connection on which nothing comes, however long the whole download takes.
	silenceTimeout = 30 * time.Second
)

// ReadCA reads a file of PEM certificates.
func ReadCA(path string) (string, error) {
	text, err := textfile.ReadPipe(path)
	switch {
	case err != nil:
		return "", errs.New("cannot read the S3 server's CA: %w", err)
	case !x509.NewCertPool().AppendCertsFromPEM([]byte(text)):
		return "", errs.New("%s holds no PEM certificate, so it cannot be the S3 server's CA", path)
	}
	return text, nil
}

func (s Settings) transport() (http.RoundTripper, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: s.SkipVerify}
	if s.CA != "" && !s.SkipVerify {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM([]byte(s.CA)) {
			return nil, errs.New("the S3 server's CA holds no PEM certificate").Because("Give the right one with --s3-ca FILE.")
		}
	}
	t := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dial, TLSClientConfig: config, TLSHandshakeTimeout: connectTimeout,
		// Go would otherwise unpack an object that was stored with Content-Encoding: gzip, and its size and ranges would be wrong.
		DisableCompression: true, MaxIdleConnsPerHost: 8,
	}
	if s.Proxy == NoProxy {
		t.Proxy = nil
	} else if s.Proxy != "" {
		u, err := url.Parse(s.Proxy)
		if err != nil || u.Host == "" { // the error would repeat a password
			return nil, errs.New("the proxy for S3 is not a URL with a scheme and a host")
		}
		t.Proxy = http.ProxyURL(u)
	}
	return readOnly{t}, nil
}

// readOnly keeps the client library from changing a bucket, whatever it is asked.
type readOnly struct{ http.RoundTripper }

func (r readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && request.Method != http.MethodHead {
		return nil, errors.New("only GET and HEAD are sent to a bucket")
	}
	reply, err := r.RoundTripper.RoundTrip(request)
	if err == nil && reply.StatusCode == http.StatusOK && request.URL.Query().Has("list-type") {
		return checkListing(reply)
	}
	return reply, err
}

var errNotS3 = errors.New("its reply is not that of an S3 server")

// checkListing turns away a web page, which the library would take for an empty listing.
func checkListing(reply *http.Response) (*http.Response, error) {
	start, err := io.ReadAll(io.LimitReader(reply.Body, 1024))
	if err == nil && !bytes.Contains(start, []byte("ListBucket")) && !bytes.Contains(start, []byte("ListObjects")) {
		err = errNotS3
	}
	if err != nil {
		reply.Body.Close()
		return nil, err
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), reply.Body), reply.Body}
	return reply, nil
}

var errMetadata = errors.New("a cloud's metadata address, which this tool never dials")

// isMetadataHost knows the link-local range, which most clouds use, and the addresses of those that do not.
func isMetadataHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return strings.EqualFold(strings.TrimSuffix(host, "."), "metadata.google.internal")
	}
	ip = ip.Unmap().WithZone("")
	others := []string{"fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "fe80::a9fe:a9fe", "100.100.100.200"}
	return ip.Is4() && ip.IsLinkLocalUnicast() || slices.Contains(others, ip.String())
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	// Control sees the address that a name has resolved to.
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if host, _, _ := net.SplitHostPort(resolved); isMetadataHost(host) {
			return errMetadata
		}
		return nil
	}}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatient{conn}, nil
}

// impatient is a connection that fails after silenceTimeout without traffic.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	c.extend()
	return c.Conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	c.extend()
	return c.Conn.Write(p)
}

func (c impatient) extend() {
	_ = c.SetDeadline(time.Now().Add(silenceTimeout)) // the read or write reports a closed connection
}
