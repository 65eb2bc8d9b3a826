package source

import "time"

// Modified is when the last of the source's files was changed or copied, so that nothing in them is later. It is zero for
// a member that runs, whose files go on changing after they are opened.
func (s *Source) Modified() (latest time.Time) {
	if s.borrowed || s.Holder() != nil {
		return latest
	}
	for _, f := range s.Files {
		if f.regular() && f.ModTime.After(latest) {
			latest = f.ModTime
		}
	}
	return latest
}
