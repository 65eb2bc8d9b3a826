package facts

import "slices"

// Pick says how a backup came to be taken from a folder or a bucket.
type Pick struct {
	// Folder is as the operator typed it, or as discovery found it.
	Folder     string `json:"folder"`
	Discovered bool   `json:"discovered,omitempty"`
	// Unsound has the newer backups that were passed over for their health, the newest first.
	Unsound []Unsound `json:"unsound,omitempty"`
}

// Unsound is a backup that cannot be used.
type Unsound struct {
	Source string `json:"source"`
	// Status is that of the backups command, and Why a clause.
	Status string `json:"status"`
	Why    string `json:"why"`
}

// Argument names the source in a printed command. A backup from a folder goes by that, so the command chooses again.
func (m *Source) Argument() string {
	if m.Pick != nil {
		return m.Pick.Folder
	}
	return m.Name
}

// Arguments names sources in a printed command, and a folder only once.
func Arguments(sources []*Source) (names []string) {
	for _, m := range sources {
		if !slices.Contains(names, m.Argument()) {
			names = append(names, m.Argument())
		}
	}
	return names
}
