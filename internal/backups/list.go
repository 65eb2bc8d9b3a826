package backups

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Listing is every backup of some folders, judged.
type Listing struct {
	// Name says where they are.
	Name string
	// Backups has the oldest first.
	Backups []Listed
	// Best is the one that a command would take, or nil.
	Best *Backup
	// Undecided is set if as many backups are of one cluster as of another, so that none can be called foreign or best.
	Undecided bool
	// Ignored names the files that are no backups.
	Ignored []string
	// Reach is what can be restored exactly, the oldest first.
	Reach []Span
	// Caveats says what limits Reach.
	Caveats []string
}

// Listed is one backup among the others.
type Listed struct {
	*Backup
	// Larger is the whole backup before it, if it has suddenly lost many of that one's keys.
	Larger *Backup
}

// List judges a whole folder. Its Reach is that of the backups alone.
func List(f Folder) (*Listing, error) {
	c := &chooser{survey: newSurvey(f), unfit: map[string]string{}}
	out := &Listing{Name: f.Name}
	for _, e := range c.sequence() {
		if c.backup(e) == nil {
			out.Ignored = append(out.Ignored, e.Source)
		}
	}
	if !c.byMembers {
		err := c.vote()
		if out.Undecided = errs.IsRefusal(err); err != nil && !out.Undecided {
			return nil, err
		}
	}
	if out.Undecided {
		for name := range c.read {
			c.owned[name] = true
		}
	} else if taken := c.take(); taken != nil {
		out.Best = taken[0]
	}
	out.arrange(c.survey)
	return out, c.err
}

// arrange puts the sound backups in their order, and each other one before the first of those that seems later.
func (l *Listing) arrange(s *survey) {
	s.soundSoFar() // settles whose each is
	sound := s.soundSoFar()
	for i, b := range sound {
		row := Listed{Backup: b}
		if i > 0 && b.Shrank(sound[i-1]) && !l.Undecided {
			row.Larger = sound[i-1]
		} else if i == 0 && l.Best != nil {
			row.Larger = s.predecessor(l.Best)
		}
		l.Backups = append(l.Backups, row)
	}
	presumed := s.sequence()
	for at, e := range slices.Backward(presumed) {
		b := s.outcome(e)
		if b == nil || b.Status == Sound {
			continue
		}
		later := slices.IndexFunc(l.Backups, func(row Listed) bool { return slices.Contains(presumed[:at], row.Entry) })
		if at >= len(s.placed) {
			later = slices.IndexFunc(l.Backups, func(row Listed) bool { return row.Modified.After(e.Modified) })
		}
		if later < 0 {
			later = len(l.Backups)
		}
		l.Backups = slices.Insert(l.Backups, later, Listed{Backup: b})
	}
	if !l.Undecided {
		l.Reach = reachOf(sound)
	}
}

// Sound lists the sound backups, the oldest first.
func (l *Listing) Sound() (sound []*Backup) {
	for _, row := range l.Backups {
		if row.Status == Sound {
			sound = append(sound, row.Backup)
		}
	}
	return sound
}
