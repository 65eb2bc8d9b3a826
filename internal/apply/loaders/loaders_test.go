package loaders

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

func TestALoaderThatDiesIsARefusal(t *testing.T) {
	for name, die := range map[string]func(*zap.Logger){
		"panic":        func(*zap.Logger) { panic("planted") },
		"logger panic": func(lg *zap.Logger) { lg.Panic("planted") },
		"logger fatal": func(lg *zap.Logger) { lg.Fatal("planted") },
	} {
		_, err := guarded(t.Context(), func(lg *zap.Logger) (int, error) { die(lg); return 0, nil })
		if err == nil || !strings.Contains(err.Error(), "planted") || !errs.IsRefusal(rejected("a loader", "a file", err)) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestErrorsThatSayNothingOfTheFileAreNoRefusal(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := guarded(ctx, func(*zap.Logger) (int, error) {
		cancel()
		<-t.Context().Done() // a loader that is still at work
		return 0, nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled check ended in %v", err)
	}
	for _, cause := range []error{err, syscall.EIO} {
		if got := rejected("a loader", "a file", cause); errs.IsRefusal(got) || !errors.Is(got, cause) {
			t.Errorf("%v became %v", cause, got)
		}
	}
}
