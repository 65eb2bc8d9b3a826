package html

import (
	"math"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
)

// shelf is the page's section on backups.
type shelf struct {
	Backups, Reach [][]string
	// Spans and Dots are on an axis of time from From to To. There are none unless some time has passed between those.
	Spans, Dots []bar
	From, To    string
}

func newShelf(l *backups.Listing) *shelf {
	if l == nil || len(l.Backups) == 0 {
		return nil
	}
	s := &shelf{Backups: report.BackupTable(l), Reach: report.ReachTable(l)}
	var times []time.Time
	for _, span := range l.Reach {
		times = append(times, span.FirstTime, span.LastTime)
	}
	times = slices.DeleteFunc(times, time.Time.IsZero)
	slices.SortFunc(times, time.Time.Compare)
	if len(times) == 0 || times[0].Equal(times[len(times)-1]) {
		return s
	}
	from, to := times[0], times[len(times)-1]
	s.From, s.To = when.UTC(from.Truncate(time.Second)), when.UTC(to.Truncate(time.Second))
	x := func(t time.Time) float64 {
		return math.Round(axisLeft + min(max(float64(t.Sub(from))/float64(to.Sub(from)), 0), 1)*(axisRight-axisLeft))
	}
	for i, span := range l.Reach {
		const overhang = 2 // a span of one revision must show too
		start := span.FirstTime
		if start.IsZero() {
			start = span.LastTime
		}
		if !span.LastTime.IsZero() {
			width := max(x(span.LastTime)-x(start), 0) + 2*overhang
			s.Spans = append(s.Spans, bar{Title: "revisions " + s.Reach[1+i][2], X: x(start) - overhang, Width: width})
		}
	}
	for _, b := range l.Backups {
		at, _ := b.Time()
		dot := bar{Class: "consistent", Title: b.Path + ": " + string(b.Status), X: x(at)}
		if b.Status != backups.Sound {
			dot.Class = "broken"
		}
		s.Dots = append(s.Dots, dot)
	}
	return s
}
