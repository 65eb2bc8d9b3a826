package prose_test

import (
	"math"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

func TestWording(t *testing.T) {
	abc := []string{"a", "b", "c"}
	for _, c := range []struct{ got, want string }{
		{prose.Size(1023), "1023 B"},
		{prose.Size(1536), "1.5 KiB"},
		{prose.Size(2 << 30), "2.0 GiB"},
		{prose.Size(math.MaxInt64), "8.0 EiB"},
		{prose.Count(1, "entry"), "1 entry"},
		{prose.Count(0, "entry"), "0 entries"},
		{prose.Count(2, "key"), "2 keys"},
		{prose.Count(2, "copy"), "2 copies"},
		{prose.Count(2, "prefix"), "2 prefixes"},
		{prose.List(nil, 3), ""},
		{prose.List(abc[:1], 3), "a"},
		{prose.List(abc, 3), "a, b and c"},
		{prose.List(abc, 2), "a, b and 1 more"},
		{prose.Safe("日本 \ufffd"), "日本 \ufffd"},
		{prose.Safe("\x1b[2J\n\xff"), `\x1b[2J\x0a\xff`},
		{prose.Safe("a\u202eb\u009b"), `a\xe2\x80\xaeb\xc2\x9b`},
		{prose.SafeBlock("a\n\tb\r"), "a\n\tb\\x0d"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
