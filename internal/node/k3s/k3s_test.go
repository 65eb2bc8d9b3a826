package k3s

import "testing"

func TestThePasswordOfAToken(t *testing.T) {
	for token, want := range map[string]string{
		"secret":                     "secret",
		"with:colon":                 "with:colon",
		"K10abcdef::server:secret":   "secret",
		"K10abcdef::server:se:cr:et": "se:cr:et",
		"K10server:secret":           "secret",
		"K10nocredentials":           "K10nocredentials",
	} {
		if got := password(token); got != want {
			t.Errorf("%s: got %q, want %q", token, got, want)
		}
	}
}
