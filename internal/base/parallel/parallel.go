// Package parallel spreads work over the cores.
package parallel

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Workers is how many cores one task uses. Beyond that, the disk or memory sets the pace.
func Workers() int { return min(runtime.GOMAXPROCS(0), 8) }

// InTurns works on numbered parts side by side, and finishes them one at a time, in order. Each worker gets its two
// functions from start.
func InTurns(ctx context.Context, parts int, start func() (work, finish func(part int) error)) error {
	turns := make([]chan struct{}, parts+1)
	for i := range turns {
		turns[i] = make(chan struct{})
	}
	close(turns[0])
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	// One worker more than there are cores fills the time that another spends waiting for its turn.
	for range min(Workers()+1, parts) {
		work, finish := start()
		group.Go(func() error {
			for part := int(next.Add(1)) - 1; part < parts; part = int(next.Add(1)) - 1 {
				if err := work(part); err != nil {
					return err
				}
				select {
				case <-turns[part]:
				case <-ctx.Done():
				}
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := finish(part); err != nil {
					return err
				}
				close(turns[part+1])
			}
			return nil
		})
	}
	return group.Wait()
}

// Map turns each run of up to size items into results, side by side, and gives those to take in the items' order.
// Each worker gets a function of its own from start, which appends to the results.
func Map[T, R any](ctx context.Context, items []T, size int, start func() func([]T, []R) ([]R, error), take func(R)) error {
	return InTurns(ctx, (len(items)+size-1)/size, func() (work, finish func(int) error) {
		convert := start()
		var results []R
		work = func(n int) (err error) {
			results, err = convert(items[n*size:min((n+1)*size, len(items))], results[:0])
			return err
		}
		return work, func(int) error {
			for _, result := range results {
				take(result)
			}
			return nil
		}
	})
}
