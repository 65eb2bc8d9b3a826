package show

import "testing"

// The expected texts are those of go-humanize 1.0.1, which etcdutl 3.7.4 links.
func TestSizesAreRoundedAsEtcdutlDoes(t *testing.T) {
	for bytes, want := range map[int64]string{8192: "8.2 kB", 20480: "20 kB", 233472: "234 kB", 3 << 20: "3.1 MB", 2 << 30: "2.1 GB"} {
		if got := etcdutlSize(bytes); got != want {
			t.Errorf("%d bytes: got %q, want %q", bytes, got, want)
		}
	}
}
