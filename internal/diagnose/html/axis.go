package html

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// The picture's measures, in the units of its viewBox.
const (
	axisLeft, axisRight = 24.0, 896.0
	laneHeight          = 100
	// maxShapes bounds the gaps, and the damage, that one lane draws. Its note counts them all.
	maxShapes = 12
)

// axis is every source on one axis of raft indices.
type axis struct {
	Lanes []lane
	Ticks []mark
	// Base is where the axis itself is drawn.
	Base, Height int
}

// lane is one source.
type lane struct {
	Y        int
	Name     string
	Severity diagnose.Severity
	// Note says in words what is wrong, and what has no place on the axis.
	Note  string
	Bars  []bar
	Marks []mark
}

// bar is a span of entries. Class is its style in the page.
type bar struct {
	Class, Title string
	span         etcd.Span
	X, Width     float64
}

// mark is one index.
type mark struct {
	Class, Label string
	index        etcd.Index
	X            float64
	// Anchor and Shift keep the label inside the picture.
	Anchor string
	Shift  int
}

// newAxis returns nil if no source has an index.
func newAxis(cases []*diagnose.Case, findings []report.Finding) *axis {
	a := &axis{}
	var indices []etcd.Index
	for _, c := range cases {
		if !c.Store().HasRaft() {
			continue
		}
		l := newLane(c, findings)
		for _, b := range l.Bars {
			indices = append(indices, b.span.First, b.span.Last)
		}
		for _, m := range l.Marks {
			indices = append(indices, m.index)
		}
		l.Y = len(a.Lanes) * laneHeight
		a.Lanes = append(a.Lanes, l)
	}
	if len(indices) == 0 {
		return nil
	}
	slices.Sort(indices)
	indices = slices.Compact(indices)
	x := scale(indices)
	for _, l := range a.Lanes {
		for i, b := range l.Bars {
			const overhang = 3 // a span of one entry must show too
			l.Bars[i].X, l.Bars[i].Width = x(b.span.First)-overhang, max(x(b.span.Last)-x(b.span.First), 0)+2*overhang
		}
		for i, m := range l.Marks {
			l.Marks[i].X, l.Marks[i].Anchor, l.Marks[i].Shift = x(m.index), "end", -9
			if x(m.index) < axisLeft+160 {
				l.Marks[i].Anchor, l.Marks[i].Shift = "start", 9
			}
		}
	}
	a.Base = len(a.Lanes) * laneHeight
	a.Height, a.Ticks = a.Base+26, ticks(indices, x)
	return a
}

// scale keeps the order of the indices, and not their distances: one entry between two of them can be the whole fault,
// and would not show beside a log of a million.
func scale(indices []etcd.Index) func(etcd.Index) float64 {
	at := make([]float64, len(indices))
	for i := 1; i < len(indices); i++ {
		at[i] = at[i-1] + 2 + math.Log2(float64(indices[i]-indices[i-1]))
	}
	return func(index etcd.Index) float64 {
		if len(indices) == 1 {
			return (axisLeft + axisRight) / 2
		}
		i, _ := slices.BinarySearch(indices, index)
		return math.Round(axisLeft + at[i]/at[len(at)-1]*(axisRight-axisLeft))
	}
}

// ticks labels as many indices as there is room for, from the last one back.
func ticks(indices []etcd.Index, x func(etcd.Index) float64) (out []mark) {
	const digitWidth = 7
	free := math.Inf(1)
	for _, index := range slices.Backward(indices) {
		t := mark{X: x(index), Label: fmt.Sprint(index), Anchor: "middle"}
		width := float64(len(t.Label) * digitWidth)
		left := t.X - width/2
		if t.X+width/2 > axisRight+axisLeft {
			t.Anchor, left = "end", t.X-width
		} else if left < 0 {
			t.Anchor, left = "start", t.X
		}
		if left+width+digitWidth > free {
			t.Label = ""
		} else {
			free = left
		}
		out = append(out, t)
	}
	return out
}

func newLane(c *diagnose.Case, findings []report.Finding) lane {
	serious := slices.DeleteFunc(slices.Clone(findings), func(f report.Finding) bool {
		return f.Source != c.Name || f.Severity == diagnose.Info
	})
	l := lane{Name: c.Name, Severity: worst(serious)}
	ids := xslices.Map(serious, func(f report.Finding) string { return f.ID })
	var notes []string
	add := func(class, label string, index etcd.Index) {
		l.Marks = append(l.Marks, mark{Class: class, Label: fmt.Sprint(label, " ", index), index: index})
	}
	snapshot, known := c.SnapshotIndex()
	if known && snapshot > 0 {
		add("snapshot", "snapshot", snapshot)
	}
	if c.WAL.HasRecords() {
		notes = append(notes, l.drawLog(c)...)
		add("commit", "commit", c.WAL.State.Commit)
	} else if c.Kind == source.DataDir {
		notes = append(notes, "no WAL")
	}
	if c.DB.IndexKnown() && !c.DB.Blank() {
		add("consistent", "consistent", c.DB.Index)
		if behind := (etcd.Span{First: c.DB.Index + 1, Last: snapshot}); behind.Len() > 0 && c.SnapDB(snapshot) == nil {
			l.Bars = append(l.Bars, bar{
				Class: "behind", Title: "the db lacks entries " + behind.String(), span: etcd.Span{First: c.DB.Index, Last: snapshot},
			})
			notes = append(notes, "db "+prose.Count(behind.Len(), "entry")+" behind its snapshot")
		}
		if n := len(c.DB.Damage); n > 0 {
			l.Marks[len(l.Marks)-1].Class += " broken"
			notes = append(notes, prose.Count(n, "damaged db page"))
		}
	} else if c.Kind == source.DataDir {
		notes = append(notes, "no consistent index")
	}
	if v := c.Verdict(); v.State.Wrong() && v.FirstIndex != 0 {
		wrong := etcd.Span{First: min(v.FirstIndex, v.Index), Last: v.Index}
		l.Bars = append(l.Bars, bar{Class: "behind", Title: "the db is wrong from index " + fmt.Sprint(v.FirstIndex), span: wrong})
		notes = append(notes, fmt.Sprint("db wrong from index ", v.FirstIndex))
	}
	// SVG does not wrap, and the findings are listed below anyway.
	const room = 135
	l.Note = strings.Join(slices.Concat(ids, notes), " · ")
	if len(l.Name)*4/3+len(l.Note) > room && notes != nil {
		l.Note = strings.Join(notes, " · ")
	}
	return l
}

// drawLog adds the WAL's entries, gaps and damage, and returns notes on the last two.
func (l *lane) drawLog(c *diagnose.Case) (notes []string) {
	w := c.WAL
	held := etcd.Span{First: w.First, Last: w.End.Index}
	if len(w.Runs) > 0 {
		held = etcd.Span{First: w.Runs[0].First, Last: w.Runs[len(w.Runs)-1].Last}
		l.Bars = append(l.Bars, bar{Class: "wal", Title: "the WAL spans entries " + held.String(), span: held})
	}
	// What the db has applied, or the member knew to be committed, was once in the log.
	wanted := etcd.Span{First: max(held.First, 1), Last: max(held.Last, w.State.Commit)}
	if c.DB.IndexKnown() {
		wanted = etcd.Span{First: min(wanted.First, c.DB.Index+1), Last: max(wanted.Last, c.DB.Index)}
	}
	gaps := wal.Missing(w.Runs, wanted)
	for _, gap := range gaps[:min(len(gaps), maxShapes)] {
		l.Bars = append(l.Bars, bar{Class: "gap", Title: "not in the WAL: entries " + gap.String(), span: gap})
	}
	if len(gaps) > 0 {
		notes = append(notes, "WAL lacks "+prose.List(xslices.Map(gaps, etcd.Span.String), 2))
	}
	for _, d := range w.Damage[:min(len(w.Damage), maxShapes)] {
		at := d.Before.Last + 1
		l.Bars = append(l.Bars, bar{Class: "damage", Title: w.Describe(d), span: etcd.Span{First: at, Last: at}})
	}
	if len(w.Damage) > 0 {
		after := xslices.Map(w.Damage, func(d wal.Damage) string { return fmt.Sprint(d.Before.Last) })
		notes = append(notes, "WAL damaged after "+prose.List(slices.Compact(after), 2))
	}
	return notes
}
