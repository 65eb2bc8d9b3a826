package distro

import (
	"io"
	"regexp"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// serviceOptions returns the settings of a unit file's [Service] section, with continued lines joined.
func serviceOptions(content string) ([]*unit.UnitOption, error) {
	all, err := unit.DeserializeOptions(shortReads{strings.NewReader(meaningfulLines(content))})
	var options []*unit.UnitOption
	for _, option := range all {
		if option.Section == "Service" {
			option.Value = strings.TrimSpace(strings.ReplaceAll(option.Value, "\\\n", " "))
			options = append(options, option)
		}
	}
	return options, err
}

var sectionHeader = regexp.MustCompile(`^\[[^\]]*\]$`)

// meaningfulLines defuses the lines that systemd passes over and go-systemd does not. That library keeps a comment
// that lies among continued lines, lets a comment that ends in a backslash hide the next line, and stops at a line with
// no "=". Any of these could lose the setting that names the data dir.
func meaningfulLines(content string) string {
	const unknownSection = "[unknown]"
	kept, continued := []string{unknownSection}, false
	for line := range strings.Lines(content) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";"):
			continue
		case continued || sectionHeader.MatchString(line):
		case line == `\`: // it continues nothing, so the next line stands alone
			continue
		case strings.HasPrefix(line, "["):
			line = unknownSection
		case !strings.Contains(line, "="):
			line = "Unknown=" + line // it may still continue on the next
		}
		kept, continued = append(kept, line), strings.HasSuffix(line, `\`)
	}
	return strings.Join(kept, "\n") + "\n"
}

// shortReads keeps go-systemd from refusing a long line, as an ExecStart with all of etcd's flags can be. The library
// applies its limit only when it has that many bytes buffered.
type shortReads struct{ io.Reader }

func (r shortReads) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:min(len(p), unit.SYSTEMD_LINE_MAX/2)])
}
