package ui

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// Terminal shows notes and, only on a terminal, one progress bar.
type Terminal struct {
	out  io.Writer
	bars bool

	mu    sync.Mutex
	shown *task
	// held has the notes that wait, while holding is set.
	holding bool
	held    []string
}

type task struct {
	label       string
	total, done int64
	since       time.Time
	bar         *progressbar.ProgressBar
}

// NewTerminal makes a display on w.
func NewTerminal(w io.Writer) *Terminal {
	f, isFile := w.(*os.File)
	return &Terminal{out: w, bars: isFile && term.IsTerminal(int(f.Fd()))}
}

// barDelay keeps short work from flickering.
const barDelay = 150 * time.Millisecond

// Start announces a task. Of those that run at once, the first to outlast the delay gets the bar.
func (t *Terminal) Start(label string, total int64) (add func(int64), done func()) {
	if !t.bars || total == 0 {
		return func(int64) {}, func() {}
	}
	own := &task{label: label, total: total, since: time.Now()}
	return func(n int64) { t.advance(own, n) }, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.shown == own {
			t.clear()
		}
	}
}

func (t *Terminal) advance(own *task, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own.done += n
	if t.shown == nil && time.Since(own.since) > barDelay {
		t.shown = own
		own.bar = progressbar.NewOptions64(own.total,
			progressbar.OptionSetWriter(t.out), progressbar.OptionSetDescription(prose.Safe(own.label)),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetWidth(30), progressbar.OptionShowBytes(own.total < 0),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	}
	if t.shown == own {
		_ = own.bar.Set64(own.done) // a bar that cannot be drawn is no reason to stop
	}
}

func (t *Terminal) clear() {
	if t.shown != nil {
		_ = t.shown.bar.Clear() // as above
		t.shown = nil
	}
}

// Note prints a line, or keeps it for ReleaseNotes.
func (t *Terminal) Note(line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.holding {
		t.held = append(t.held, line)
		return
	}
	t.clear()
	fmt.Fprintln(t.out, prose.Safe(line))
}

// Announce prints a line at once, even while notes are held.
func (t *Terminal) Announce(line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clear()
	fmt.Fprintln(t.out, prose.Safe(line))
}

// HoldNotes keeps notes back, so that a verdict is the first thing on the screen. It is for commands that change nothing:
// one that acts must say what it has found before it does.
func (t *Terminal) HoldNotes() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holding = true
}

// ReleaseNotes prints the notes that were held back, as a paragraph of their own. Later ones print at once.
func (t *Terminal) ReleaseNotes() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.held) > 0 {
		t.clear()
		fmt.Fprintln(t.out)
	}
	for _, line := range t.held {
		fmt.Fprintln(t.out, prose.Safe(line))
	}
	t.holding, t.held = false, nil
}

// NewPage starts a page on w, which releases the terminal's notes once its verdict is out.
func (t *Terminal) NewPage(w io.Writer) *Page {
	p := NewPage(w)
	p.terminal = t
	return p
}
