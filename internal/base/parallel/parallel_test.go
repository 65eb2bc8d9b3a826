package parallel_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
)

func TestLaterPartThatIsReadyFirstWaitsItsTurn(t *testing.T) {
	secondIsReady := make(chan struct{})
	var finished []int
	err := parallel.InTurns(t.Context(), 4, func() (work, finish func(int) error) {
		work = func(part int) error {
			switch part {
			case 0:
				<-secondIsReady
			case 1:
				close(secondIsReady)
			}
			return nil
		}
		return work, func(part int) error { finished = append(finished, part); return nil }
	})
	if err != nil || !slices.Equal(finished, []int{0, 1, 2, 3}) {
		t.Errorf("finished %v, %v", finished, err)
	}
}

func TestMap(t *testing.T) {
	broken := errors.New("cannot read 7")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx     context.Context
		items   []int
		want    []int
		wantErr error
	}{
		"no items":         {t.Context(), nil, nil, nil},
		"a short last run": {t.Context(), []int{1, 2, 3, 4, 5}, []int{1, 2, 3, 4, 5}, nil},
		"a failure":        {t.Context(), []int{7, 2, 3, 4, 5}, nil, broken},
		"an interruption":  {cancelled, []int{1, 2, 3}, nil, context.Canceled},
	} {
		same := func(run, results []int) ([]int, error) {
			if slices.Contains(run, 7) {
				return nil, broken
			}
			return append(results, run...), nil
		}
		var got []int
		start := func() func([]int, []int) ([]int, error) { return same }
		err := parallel.Map(c.ctx, c.items, 2, start, func(n int) { got = append(got, n) })
		if !errors.Is(err, c.wantErr) || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
