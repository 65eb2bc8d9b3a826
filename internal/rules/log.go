package rules

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
)

const maxLogLine = 1 << 20

var fatalMarks = []string{`"level":"fatal"`, `"level":"panic"`, "level=fatal", " C | ", "\tfatal\t", "\tFATAL\t", "\tpanic\t", "\tPANIC\t", "panic: ", "fatal error: ", "unexpected fault address", "permanently removed"}

// FatalLine returns the line with which etcd last died, from a log in JSON or text, or "".
func FatalLine(r io.Reader) (string, error) {
	reader := bufio.NewReaderSize(r, maxLogLine)
	var last string
	since := 0
	for {
		raw, err := reader.ReadSlice('\n')
		line := strings.ReplaceAll(string(raw), `\"`, `"`) // container runtimes wrap each line in JSON of their own
		// One death takes several lines, and its first says the most.
		if since++; slices.ContainsFunc(fatalMarks, func(mark string) bool { return strings.Contains(line, mark) }) {
			if last == "" || since > 3 {
				last = plain(line)
			}
			since = 0
		}
		if errors.Is(err, io.EOF) {
			return last, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", err
		}
	}
}

func plain(line string) string {
	if at := strings.Index(line, `{"level"`); at >= 0 {
		var entry struct{ Msg, Error string }
		if json.NewDecoder(strings.NewReader(line[at:])).Decode(&entry) == nil {
			line = strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
		}
	}
	line = strings.TrimSpace(line)
	return line[:min(len(line), 400)]
}

// TieLog adds etcd's fatal line to the findings that explain it, or adds a finding that says that none does.
func TieLog(findings []Finding, file, line string) []Finding {
	if line == "" {
		return append(findings, Finding{ID: "log-line", Severity: Info, Source: file, Summary: "The log has no fatal line.", Evidence: []string{}, Next: []string{}})
	}
	var suspects []string
	tied := false
	for _, rule := range All() {
		if !slices.ContainsFunc(rule.Logs, func(part string) bool { return strings.Contains(line, part) }) {
			continue
		}
		suspects = append(suspects, rule.ID)
		for i, f := range findings {
			if f.ID == rule.ID || slices.ContainsFunc(f.Consequences, func(c string) bool { return strings.HasSuffix(c, "("+rule.ID+")") }) {
				if note := "this explains the last fatal line of " + file + ": " + line; !slices.Contains(f.Evidence, note) {
					findings[i].Evidence = append(f.Evidence, note)
				}
				tied = true
			}
		}
	}
	if tied {
		return findings
	}
	return append(findings, Finding{
		ID: "log-line", Severity: Warning, Source: file, Summary: "Nothing in the files explains etcd's last fatal line. The log may be from another member, or from before a repair.",
		Evidence: []string{line, "it usually means: " + cmp.Or(strings.Join(suspects, " or "), "a fault outside the data dir, such as a flag, a port or a certificate")}, Next: []string{},
	})
}
