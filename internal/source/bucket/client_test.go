package bucket

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// These tests have mocks say what the real server of the others cannot be made to.

func mock(t *testing.T, serve http.HandlerFunc) (endpoint string) {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	return server.URL
}

func newClient(t *testing.T, s Settings) *Client {
	if !strings.Contains(s.Endpoint, "://127.0.0.1:") {
		t.Fatalf("%q is not a server of the test's", s.Endpoint)
	}
	c, err := New(s)
	fixtures.Must(t, err)
	c.pause = 0
	return c
}

var (
	someKeys   = Keys{"AKIAMOCK", "hunter2", "TOKEN", "the test"}
	someObject = Address{"backups", "etcd/one"}
	someTime   = time.Unix(1772373600, 0)
)

func refuse(w http.ResponseWriter, status int, code, more string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>for AKIAMOCK</Message>%s</Error>", code, more)
}

func download(ctx context.Context, c *Client, a Address) ([]byte, error) {
	head, err := c.Head(ctx, a)
	if err != nil {
		return nil, err
	}
	var got bytes.Buffer
	err = c.Download(ctx, head.Object, &got)
	return got.Bytes(), err
}

func TestRefusalsAreExplained(t *testing.T) {
	for code, c := range map[string]struct {
		status int
		fault  Fault
		says   string
	}{
		"InvalidAccessKeyId":   {403, BadKeys, "does not accept the keys (InvalidAccessKeyId)"},
		"ExpiredToken":         {400, BadKeys, "does not accept the keys (ExpiredToken)"},
		"AccessDenied":         {403, Denied, "access is denied"},
		"RequestTimeTooSkewed": {403, Rejected, "clock"},
		"PermanentRedirect":    {301, Rejected, "not in the region us-east-1"},
		"SlowDown":             {503, Unreachable, "keeps answering 503"},
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			endpoint := mock(t, func(w http.ResponseWriter, _ *http.Request) { refuse(w, c.status, code, "") })
			_, err := newClient(t, Settings{Endpoint: endpoint, Keys: someKeys}).Find(t.Context(), someObject)
			if !Is(err, c.fault) || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), someKeys.ID) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestWhatIsNoS3ServerListsNothing(t *testing.T) {
	for name, page := range map[string]string{
		"a console": "<!doctype html><html><head><meta charset=utf-8></head></html>", "a tidy page": "<html><body>It works</body></html>",
		"text": "OK", "nothing": "",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			endpoint := mock(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
			if _, err := newClient(t, Settings{Endpoint: endpoint}).List(t.Context(), someObject); !Is(err, Misdirected) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRegionIsTheOneThatTheServerAsksFor(t *testing.T) {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = z.Write([]byte("a snapshot"))
	fixtures.Must(t, z.Close())
	endpoint := mock(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Has("location"), r.Header.Get("X-Amz-Security-Token") != someKeys.SessionToken:
			t.Errorf("got %s with %v", r.URL, r.Header)
		case !strings.Contains(r.Header.Get("Authorization"), "/garage/s3/"):
			refuse(w, http.StatusBadRequest, "AuthorizationHeaderMalformed", "<Region>garage</Region>")
		case r.URL.Query().Has("list-type"):
			_, _ = io.WriteString(w, "<ListBucketResult><Name>backups</Name></ListBucketResult>")
		default:
			w.Header().Set("Content-Encoding", "gzip") // which must not be undone
			w.Header().Set("Content-Length", fmt.Sprint(packed.Len()))
			http.ServeContent(w, r, "", someTime, bytes.NewReader(packed.Bytes()))
		}
	})
	if got, err := download(t.Context(), newClient(t, Settings{Endpoint: endpoint, Keys: someKeys}), someObject); !bytes.Equal(got, packed.Bytes()) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestPolicyForAFolderAlone(t *testing.T) {
	endpoint := mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("prefix") != "etcd/" {
			refuse(w, http.StatusForbidden, "AccessDenied", "")
			return
		}
		_, _ = io.WriteString(w, "<ListBucketResult><Name>backups</Name><Contents><Key>etcd/one</Key></Contents></ListBucketResult>")
	})
	c, folder := newClient(t, Settings{Endpoint: endpoint, Keys: someKeys}), Address{"backups", "etcd"}
	if head, err := c.Find(t.Context(), folder); head != nil || err != nil {
		t.Errorf("the folder is %v, %v", head, err)
	}
	if objects, err := c.List(t.Context(), folder); len(objects) != 1 {
		t.Errorf("it lists %v, %v", objects, err)
	}
}

type fullDisk struct{}

var errFull = errors.New("the disk is full")

func (fullDisk) Write([]byte) (int, error) { return 0, errFull }

func TestAFailureToWriteIsNotTheServers(t *testing.T) {
	endpoint := mock(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", someTime, strings.NewReader("data"))
	})
	err := newClient(t, Settings{Endpoint: endpoint}).Download(t.Context(), Object{Address: someObject.String(), Size: 4, ModTime: someTime}, fullDisk{})
	if !errors.Is(err, errFull) || errors.As(err, new(*Error)) {
		t.Errorf("got %v", err)
	}
}

func TestNothingButGetAndHeadIsSent(t *testing.T) {
	endpoint := mock(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("got a %s", r.Method) })
	api, err := newClient(t, Settings{Endpoint: endpoint}).api("us-east-1")
	fixtures.Must(t, err)
	if api.RemoveBucket(t.Context(), "backups") == nil {
		t.Error("it was sent")
	}
}
