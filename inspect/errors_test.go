package inspect_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/etcdrescue/etcd-rescue/inspect"
)

// calls has every function that reads sources.
var calls = map[string]func(ctx context.Context, sources []string) error{
	"Diagnose": func(ctx context.Context, sources []string) error {
		return failure(inspect.Diagnose(ctx, sources, inspect.Options{}))
	},
	"Compare": func(ctx context.Context, sources []string) error {
		return failure(inspect.Compare(ctx, sources, inspect.Access{}))
	},
	"History": func(ctx context.Context, sources []string) error {
		return failure(inspect.History(ctx, sources, "/key", inspect.HistoryOptions{}))
	},
	"StoredValue": func(ctx context.Context, sources []string) error {
		return failure(inspect.StoredValue(ctx, sources, "/key", 2, inspect.HistoryOptions{}))
	},
	"Deletions": func(ctx context.Context, sources []string) error {
		return failure(inspect.Deletions(ctx, sources, inspect.DeletionsOptions{}))
	},
	"MakeBundle": func(ctx context.Context, sources []string) error {
		return failure(inspect.MakeBundle(ctx, sources, inspect.BundleOptions{Key: [32]byte{1}}))
	},
	"Reveal": func(ctx context.Context, sources []string) error {
		return failure(inspect.Reveal(ctx, []string{"anon-0000000000000000"}, sources, inspect.BundleOptions{Key: [32]byte{1}}))
	},
}

func failure[T any](_ T, err error) error { return err }

func explained(t *testing.T, name string, err error, kind inspect.ErrorKind) *inspect.Error {
	t.Helper()
	e, ok := errors.AsType[*inspect.Error](err)
	if !ok || e.Kind != kind {
		t.Fatalf("%s: want an *inspect.Error of kind %s, got %#v", name, kind, err)
	}
	return e
}

func TestEveryFunctionReturnsTheExportedError(t *testing.T) {
	dir := t.TempDir()
	for name, call := range calls {
		_ = explained(t, name, call(t.Context(), []string{dir + "/a", dir + "/b"}), inspect.Failed)
	}
}

func TestCancellationShowsThroughTheError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for name, call := range calls {
		err := call(ctx, []string{incidents + "stale-db.tar.zst", incidents + "db-missing.tar.zst"})
		if !errors.Is(explained(t, name, err, inspect.Failed), context.Canceled) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBadOptionsAreUsageErrors(t *testing.T) {
	ctx, sources := t.Context(), []string{incidents + "stale-db.tar.zst"}
	for name, err := range map[string]error{
		"a version":       failure(inspect.Diagnose(ctx, sources, inspect.Options{EtcdVersion: "new"})),
		"no bundle key":   failure(inspect.MakeBundle(ctx, sources, inspect.BundleOptions{})),
		"revision 0":      failure(inspect.StoredValue(ctx, sources, "/key", 0, inspect.HistoryOptions{})),
		"a negative one":  failure(inspect.Deletions(ctx, sources, inspect.DeletionsOptions{Since: -1})),
		"a typo in Trust": failure(inspect.Deletions(ctx, sources, inspect.DeletionsOptions{Trust: "typo"})),
	} {
		_ = explained(t, name, err, inspect.Usage)
	}
}

func TestARefusalHasItsCode(t *testing.T) {
	sources := []string{incidents + "stale-db.tar.zst", incidents + "kubernetes.tar.zst"}
	e := explained(t, "two clusters", calls["Deletions"](t.Context(), sources), inspect.Refused)
	if e.Code != inspect.RefusedSourcesConflict || len(e.Details) == 0 {
		t.Errorf("got the code %q and the details %q", e.Code, e.Details)
	}
}

func TestAFailedWriteOfThePageIsExplained(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	err := new(inspect.Report).WriteHTML(writer)
	if !errors.Is(explained(t, "WriteHTML", err, inspect.Failed), io.ErrClosedPipe) {
		t.Error(err)
	}
}
