package history

import (
	"slices"
	"testing"
)

func TestCommonPrefixIsAWholeFolder(t *testing.T) {
	for want, keys := range map[string][]string{
		"/app/":       {"/app/users/1", "/app/us", "/app/locks/1"},
		"/app/users/": {"/app/users/10", "/app/users/11"},
		"/a/":         {"/a/b", "/a/b/c"},
		"":            {"a", "/a"},
	} {
		if got := CommonPrefix(keys); got != want {
			t.Errorf("%q: got %q, want %q", keys, got, want)
		}
	}
}

func TestResourcesComeLargestFirst(t *testing.T) {
	got := Resources([]string{"plain", "/registry/pods/a/b", "/registry/secrets/a/b", "/registry/pods/a/c"})
	if want := []string{"pods (2)", "(no folder) (1)", "secrets (1)"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCascadesRankByWhatIsStillGone(t *testing.T) {
	descending := []Cascade{
		{Cause: RangeDelete, StillGone: 100},
		{Cause: InvalidOwner, StillGone: 1},
		{Cause: Direct, StillGone: 3},
		{Cause: NameReused, StillGone: 0},
		{Cause: LeaseEnded, StillGone: 500},
	}
	for i := 1; i < len(descending); i++ {
		if a, b := descending[i-1], descending[i]; a.weight() <= b.weight() {
			t.Errorf("%d keys by %s should rank above %d by %s", a.StillGone, a.Cause, b.StillGone, b.Cause)
		}
	}
}
