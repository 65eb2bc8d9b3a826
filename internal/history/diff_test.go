package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

func TestDiff(t *testing.T) {
	text := func(s string) kube.Shown { return kube.Shown{Value: []byte(s)} }
	secret := func(password, label string) kube.Shown {
		return kube.Shown{Object: kube.Fields{
			"metadata": map[string]any{"labels": map[string]any{"app": label}, "resourceVersion": password},
			"data":     map[string]any{"password": password},
		}}
	}
	for _, c := range []struct {
		name     string
		old, now kube.Shown
		hide     bool
		want     []string
	}{
		{name: "the same text", old: text("a\nb"), now: text("a\nb")},
		{name: "one line changed", old: text("a\nb\nc"), now: text("a\nB\nc"), want: []string{"- b", "+ B"}},
		{name: "a line added", old: text("a\nc"), now: text("a\nb\nc"), want: []string{"+ b"}},
		{name: "the last newline dropped", old: text("a\n"), now: text("a"), want: []string{"- "}},
		{
			name: "JSON, by field", old: text(`{"a":1,"b":[1],"c":true}`), now: text(`{"a":2,"b":[1,2]}`),
			want: []string{"~ a: 1 -> 2", "+ b[1]: 2", "- c: true"},
		},
		{name: "binary", old: text("a\x00"), now: text("b\x00\x00"), want: []string{"~ 3 B, was 2 B; the contents cannot be compared"}},
		{name: "secret text", old: text("one"), now: text("four"), hide: true,
			want: []string{"~ 4 B, was 3 B; the contents cannot be compared"}},
		{
			name: "a Secret shows its labels and not its data", old: secret("one", "x"), now: secret("two", "y"), hide: true,
			want: []string{"~ data.password: " + kube.Hidden + " -> " + kube.Hidden, `~ metadata.labels.app: "x" -> "y"`},
		},
	} {
		if got := diff(c.old, c.now, c.hide); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestTwoDistantEditsLeaveOutWhatLiesBetween(t *testing.T) {
	var old []string
	for i := range 1000 {
		old = append(old, fmt.Sprint("line ", i))
	}
	now := slices.Clone(old)
	now[3], now[990] = "early", "late"
	shown := func(lines []string) kube.Shown { return kube.Shown{Value: []byte(strings.Join(lines, "\n"))} }
	want := []string{"- line 3", "+ early", "- line 990", "+ late"}
	if got := diff(shown(old), shown(now), false); !slices.Equal(got, want) {
		t.Errorf("got %d lines, starting with %q; want %q", len(got), got[:min(len(got), 6)], want)
	}
}
