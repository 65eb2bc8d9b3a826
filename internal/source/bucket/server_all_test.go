//go:build all

package bucket

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

var fixtureKeys = Keys{ID: fixtures.S3AccessKey, Secret: fixtures.S3SecretKey, Origin: "the test"}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

func TestAllListingIsPagedAndSurvivesFaults(t *testing.T) {
	t.Parallel()
	const count = 2100
	server := fixtures.StartS3(t)
	name := func(i int) string { return fmt.Sprintf("etcd/%04d a+b%%20#:é", i) }
	for i := range count {
		fixtures.WriteFile(t, filepath.Join(server.Dir, "backups", name(i)), "x")
	}
	seen := 0
	server.Spoil(func(fixtures.S3Request) fixtures.S3Fault {
		seen++
		return map[int]fixtures.S3Fault{1: {Status: 503}, 3: {Status: 500}, 5: {CutAfter: 5000}}[seen]
	})
	objects, err := newClient(t, Settings{Endpoint: server.URL, Keys: fixtureKeys}).List(t.Context(), Address{"backups", "etcd"})
	if err != nil || len(objects) != count || len(server.Requests()) < 6 {
		t.Fatalf("got %d objects in %d requests, %v", len(objects), len(server.Requests()), err)
	}
	for i, o := range objects {
		if o.Address != "s3://backups/"+name(i) || o.Size != 1 {
			t.Fatalf("object %d is %+v", i, o)
		}
	}
}

func TestAllCutDownload(t *testing.T) {
	t.Parallel()
	const size, piece = 1 << 20, 50_000
	server, content := fixtures.StartPublicS3(t), randomBytes(size)
	for name, c := range map[string]struct {
		strip   []string
		replace bool
	}{
		"resumed": {}, "resumed by a server without ranges": {strip: []string{"Range"}},
		"replaced": {replace: true}, "replaced at a server without conditions": {strip: []string{"If-Match"}, replace: true},
	} {
		a, proxy, gets := Address{"backups", name}, server.NewProxy(false), 0
		server.PutBytes(a.String(), content)
		proxy.Spoil(func(r fixtures.S3Request) (f fixtures.S3Fault) {
			if !r.IsDownload() {
				return f
			}
			if gets++; gets == 2 && c.replace {
				server.PutBytes(a.String(), randomBytes(size))
			}
			if c.strip == nil || gets == 1 { // more cuts than a request has attempts
				f.CutAfter = piece
			}
			f.Strip = c.strip
			return f
		})
		got, err := download(t.Context(), newClient(t, Settings{Endpoint: proxy.URL}), a)
		switch {
		case c.replace && (!Is(err, Changed) || !bytes.HasPrefix(content, got)):
			t.Errorf("%s: got %d bytes and %v", name, len(got), err)
		case !c.replace && (err != nil || !bytes.Equal(got, content)):
			t.Errorf("%s: got %d bytes and %v", name, len(got), err)
		case name == "resumed" && proxy.Downloaded()[name] != size:
			t.Errorf("%d bytes were sent", proxy.Downloaded()[name])
		}
	}
}

func TestAllFailuresOfARealServer(t *testing.T) {
	t.Parallel()
	server := fixtures.StartS3(t)
	server.PutBytes(someObject.String(), []byte("data"))
	private, failing := server.NewProxy(true), server.NewProxy(false)
	failing.Spoil(func(r fixtures.S3Request) (f fixtures.S3Fault) {
		if r.IsDownload() {
			f.Status = http.StatusBadGateway
		}
		return f
	})
	ca, err := ReadCA(private.CA)
	fixtures.Must(t, err)
	for want, s := range map[string]Settings{
		"data":                           {Endpoint: private.URL, Keys: fixtureKeys, CA: ca},
		"dat":                            {Endpoint: private.URL, Keys: fixtureKeys, SkipVerify: true},
		"its certificate is not trusted": {Endpoint: private.URL, Keys: fixtureKeys},
		"speaks only TLS":                {Endpoint: strings.Replace(private.URL, "https", "http", 1), Keys: fixtureKeys},
		"does not speak TLS":             {Endpoint: strings.Replace(server.URL, "http", "https", 1), Keys: fixtureKeys},
		"SignatureDoesNotMatch":          {Endpoint: server.URL, Keys: Keys{ID: fixtures.S3AccessKey, Secret: "wrong"}},
		"InvalidAccessKeyId":             {Endpoint: server.URL, Keys: someKeys},
		"no keys were found":             {Endpoint: server.URL},
		"connection refused":             {Endpoint: fixtures.FreeURL(t), Keys: fixtureKeys},
		"keeps answering 502":            {Endpoint: failing.URL, Keys: fixtureKeys},
	} {
		if got, err := download(t.Context(), newClient(t, s), someObject); !strings.Contains(fmt.Sprint(string(got), err), want) {
			t.Errorf("got %q and %v, not %s", got, err, want)
		}
	}
}
