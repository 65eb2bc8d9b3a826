//go:build all

package scenarios

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// rendered is what a browser made of a page.
type rendered struct {
	Ran      bool
	Text     string
	Active   int
	Lanes    int
	requests []string
}

func chromium(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal("this test needs Debian's package chromium: ", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	fixtures.Must(t, chromedp.Do(ctx))
	return ctx
}

func render(t *testing.T, browser context.Context, page string) rendered {
	t.Helper()
	dir := t.TempDir()
	fixtures.WriteFile(t, dir+"/page.html", page)
	fixtures.WriteFile(t, dir+"/end.html", "")
	tab, cancel := chromedp.NewContext(browser)
	defer cancel()
	requests := chromedp.Events(tab, network.RequestWillBeSent)
	fixtures.Must(t, chromedp.Do(tab, chromedp.Navigate("file://"+dir+"/page.html")))
	r, err := chromedp.Run(tab, chromedp.Evaluate[rendered](`({
		Ran: window.ran === 1, Text: document.body.textContent, Lanes: document.querySelectorAll("#axis .wal").length,
		Active: document.querySelectorAll("script, img, iframe, a, form, object, [onload], [onerror]").length})`))
	fixtures.Must(t, err)
	fixtures.Must(t, chromedp.Do(tab, chromedp.Navigate("file://"+dir+"/end.html")))
	for sent, err := range requests {
		fixtures.Must(t, err)
		if url := sent.Request.URL; url == "file://"+dir+"/end.html" {
			break
		} else if url != "file://"+dir+"/page.html" && !strings.HasPrefix(url, "data:") {
			r.requests = append(r.requests, url)
		}
	}
	return r
}

func TestAllReportRunsNothingAndFetchesNothing(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	names := []string{
		`<script>window.ran=1</script>`, fmt.Sprintf(`"><img src=%s onerror="window.ran=1">`, server.URL), `'><svg onload="window.ran=1">`,
		fmt.Sprintf(`</title></style></svg><link rel=stylesheet href=%s>`, server.URL),
	}
	c := fixtures.NewCluster(t, fixtures.V36, 1, 80).Start()
	for i, name := range names {
		// Each is the folder of a key, and the name of an object that a finding lists.
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), name+"/key", "a value", 0))
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprint("/registry/pods/", i), fmt.Sprintf(
			`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p","ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":%q}]}}`, name), 0))
	}
	c.Stop()
	tool, dir := in(t, rootOf(c)), `<img src=x onerror="window.ran=1">`
	fixtures.Must(t, os.Rename(c.Members[0].Dir, filepath.Join(tool.dir, dir)))
	tool.expect(exitFound, "diagnose", dir, "--html", "page.html")
	direct, err := os.ReadFile(filepath.Join(tool.dir, "page.html"))
	fixtures.Must(t, err)

	browser := chromium(t)
	if r := render(t, browser, "<body>"+strings.Join(names, "")); !r.Ran || len(r.requests) == 0 {
		t.Fatalf("these names do nothing even when they are not escaped: %+v", r)
	}
	for what, page := range map[string]string{
		"diagnose --html": string(direct), "a bundle": bundleFiles(t, tool.bundleTo(t.TempDir(), dir, "--include-key-names"))["report.html"],
		"a page without its content policy": regexp.MustCompile(`<meta http-equiv.*`).ReplaceAllString(string(direct), ""),
	} {
		r := render(t, browser, page)
		if r.Ran || len(r.requests) > 0 || r.Active > 0 || r.Lanes != 1 {
			t.Errorf("%s: %+v", what, r)
		}
		for _, phrase := range append([]string{dir + " will start", "etcd-rescue get"}, names...) {
			if !strings.Contains(r.Text, phrase) {
				t.Errorf("%s does not show %s in: %s", what, phrase, r.Text)
			}
		}
	}
}
