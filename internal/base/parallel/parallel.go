// Package parallel spreads work over the cores.
package parallel

import (
	"context"
	"runtime"
	"sync"
)

// Workers is how many cores one task uses. Beyond that, the disk or memory sets the pace.
func Workers() int { return min(runtime.GOMAXPROCS(0), 8) }

// Do runs some jobs side by side.
func Do(jobs ...func()) {
	var all sync.WaitGroup
	for _, job := range jobs[1:] {
		all.Go(job)
	}
	jobs[0]()
	all.Wait()
}

// InTurns works on numbered parts side by side, and finishes them one at a time, in order. start makes the two functions
// for a part, with whatever buffers they share, and they are used again once that part is finished.
//
// No worker waits for its turn, since waking a thread costs as much as a part does. It takes another part, and whoever
// completes the earliest one finishes all that are ready.
func InTurns(ctx context.Context, parts int, start func() (work, finish func(part int) error)) error {
	// One worker more than there are cores fills the time that another spends waiting for the disk.
	workers := min(Workers()+1, parts)
	t := &turns{parts: parts, start: start, ready: make([]*bench, 4*workers)}
	t.changed.L = &t.mu
	var all sync.WaitGroup
	for range workers {
		all.Go(func() { t.serve(ctx) })
	}
	all.Wait()
	return t.err
}

// bench is the functions for one part at a time.
type bench struct{ work, finish func(int) error }

// turns is the state of InTurns.
type turns struct {
	parts int
	start func() (work, finish func(int) error)

	mu      sync.Mutex
	changed sync.Cond
	// next is the part to begin, and turn the one to finish. ready holds those that wait in between, as a ring.
	next, turn int
	ready      []*bench
	idle       []*bench
	finishing  bool
	err        error
}

func (t *turns) serve(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.err == nil && t.next < t.parts {
		if t.next-t.turn == len(t.ready) {
			t.changed.Wait()
			continue
		}
		part, b := t.next, t.take()
		t.next++
		t.unlocked(ctx, b.work, part)
		if t.ready[part%len(t.ready)] = b; !t.finishing {
			t.finishReady(ctx)
		}
	}
}

// take prefers the bench that was last used, whose buffers may still be in a cache.
func (t *turns) take() (b *bench) {
	if n := len(t.idle); n > 0 {
		b, t.idle = t.idle[n-1], t.idle[:n-1]
		return b
	}
	work, finish := t.start()
	return &bench{work, finish}
}

func (t *turns) finishReady(ctx context.Context) {
	t.finishing = true
	for t.err == nil && t.ready[t.turn%len(t.ready)] != nil {
		b := t.ready[t.turn%len(t.ready)]
		t.unlocked(ctx, b.finish, t.turn)
		t.ready[t.turn%len(t.ready)], t.idle = nil, append(t.idle, b)
		t.turn++
		t.changed.Signal()
	}
	t.finishing = false
	t.changed.Broadcast()
}

// unlocked runs a step without the lock, and keeps the first error.
func (t *turns) unlocked(ctx context.Context, step func(int) error, part int) {
	t.mu.Unlock()
	err := ctx.Err()
	if err == nil {
		err = step(part)
	}
	t.mu.Lock()
	if err != nil && t.err == nil {
		t.err = err
		t.changed.Broadcast()
	}
}

// Map turns each run of up to size items into results, side by side, and gives those to take in the items' order.
// Each run gets a function from start, which appends to the results and is used again for a later run.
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
