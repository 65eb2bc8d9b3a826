package guard_test

import (
	"errors"
	"fmt"
	"testing"

	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/guard"
)

func TestEveryWayOfFailingIsAnError(t *testing.T) {
	cause := errors.New("no such member")
	for want, work := range map[string]func(*zap.Logger) error{
		"<nil>":                            func(lg *zap.Logger) error { lg.Error("only logged"); return nil },
		"no such member":                   func(*zap.Logger) error { return cause },
		"etcd's own code failed: bad page": func(*zap.Logger) error { panic("bad page") },
		"etcd's own code failed: apply: no such member": func(lg *zap.Logger) error { lg.Fatal("apply", zap.Error(cause)); return nil },
		"etcd's own code failed: in the background": func(lg *zap.Logger) error {
			go lg.Panic("in the background")
			<-t.Context().Done() // as etcd's code waits for a goroutine that has gone
			return t.Context().Err()
		},
	} {
		g := guard.New()
		if got := fmt.Sprint(g.Run(func() error { return work(g.Logger) })); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
