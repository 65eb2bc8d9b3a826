package undelete

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// imageOf puts each key in turn. One that ends in ! is terminating, and one that ends in - is deleted.
func imageOf(t *testing.T, writes string) *mvcc.Image {
	im := mvcc.Empty(mvcc.NewPool(scratch.Dir(t.TempDir())))
	for i, write := range strings.Fields(writes) {
		key, meta := "/registry/"+strings.TrimRight(write, "!-"), ""
		if strings.HasSuffix(write, "!") {
			meta = `,"deletionTimestamp":"2026-01-01T00:00:00Z"`
		}
		at, _ := kube.ParseKey(key)
		like := mvcc.Row{Main: etcd.Revision(i + 2), Create: etcd.Revision(i + 2), Version: 1, Tombstone: strings.HasSuffix(write, "-")}
		value := fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":{"name":%q%s}}`, at.Kind(), path.Base(key), meta)
		row, err := im.Pool.Put(like, []byte(key), []byte(value))
		if err != nil {
			t.Fatal(err)
		}
		im.Rows = append(im.Rows, row)
	}
	return im
}

func TestWhichStatesServe(t *testing.T) {
	const terminating, never = "Namespace shop is already being deleted in it", "it holds no version of /registry/namespaces/shop from before its deletion"
	const hollow = "namespace shop holds nothing of its own in it"
	for _, c := range []struct {
		writes            string
		request           Request
		extract, undelete string
	}{
		{"namespaces/shop secrets/shop/a", Request{Namespace: "shop"}, "", ""},
		{"namespaces/other", Request{Namespace: "shop"}, "it holds no namespace shop", "it holds no namespace shop"},
		{"namespaces/shop secrets/shop/a secrets/shop/a- namespaces/shop-", Request{Namespace: "shop"}, "it holds no namespace shop", ""},
		{"namespaces/shop configmaps/shop/kube-root-ca.crt serviceaccounts/shop/default events/shop/e", Request{Namespace: "shop"}, hollow, hollow},
		{"namespaces/shop secrets/shop/a secrets/shop/a- namespaces/shop- namespaces/shop", Request{Namespace: "shop"}, hollow, ""},
		{"namespaces/shop! secrets/shop/a", Request{Namespace: "shop"}, terminating, never},
		{"namespaces/shop! secrets/shop/a", Request{Keys: []string{"secret/shop/a"}}, terminating, ""},
		{"secrets/shop/a secrets/shop/b!", Request{Prefix: "/registry/secrets/"}, "", ""},
	} {
		im := imageOf(t, c.writes)
		if got := c.request.selection().Unserved(im, nil); got != c.extract {
			t.Errorf("%s, for extract: got %q, want %q", c.writes, got, c.extract)
		}
		if got := c.request.Unserved(im, nil); got != c.undelete {
			t.Errorf("%s, for undelete: got %q, want %q", c.writes, got, c.undelete)
		}
	}
}

func TestWaysBackTakeNothingThatIsLeft(t *testing.T) {
	const five = "secrets/shop/a secrets/shop/b secrets/shop/c secrets/shop/d secrets/shop/e"
	keysOf := func(writes string) []string {
		return strings.Fields("/registry/" + strings.ReplaceAll(writes, " ", " /registry/"))
	}
	for _, c := range []struct{ removed, left, want string }{
		{"namespaces/shop secrets/shop/a", "", "[--namespace shop]"},
		{five, "secrets/shop2/a", "[--prefix /registry/secrets/shop/]"},
		{five, "secrets/shop/f", "[--key " + strings.Join(keysOf(five), " --key ") + "]"},
		{"leases/shop/a configmaps/shop/kube-root-ca.crt", "", ""},
	} {
		im, got := imageOf(t, c.removed+" "+c.left), ""
		for _, s := range selections(history.Of(im.Rows, im, nil), keysOf(c.removed)) {
			got += fmt.Sprint(s.Flags())
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.removed, got, c.want)
		}
	}
}
