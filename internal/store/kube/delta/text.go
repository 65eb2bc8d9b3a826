package delta

import (
	"encoding/json"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// oneLine words a field on one line, which starts with +, - or ~.
func oneLine(f Field) string {
	old, now := string(f.From), string(f.To)
	if f.Hidden {
		old, now = kube.Hidden, kube.Hidden
	}
	switch f.Change {
	case Added:
		return "+ " + f.Path + ": " + now
	case Removed:
		return "- " + f.Path + ": " + old
	default:
		return "~ " + f.Path + ": " + old + " -> " + now
	}
}

// lineWidth is how many bytes of values a brief line has.
const lineWidth = 120

var lastApplied = child("metadata.annotations", kube.LastApplied)

// Lines words a field for a reader. Text of several lines is compared by line, and what only repeats other fields has no values.
// With brief, a long value is cut down to the part where it differs.
func Lines(f Field, brief bool) []string {
	if f.Path == managedFields || f.Path == lastApplied {
		return []string{oneLine(f)[:2] + f.Path}
	}
	old, oldIsText := asText(f.From)
	now, nowIsText := asText(f.To)
	if !oldIsText || !nowIsText || !strings.Contains(old+now, "\n") {
		if brief {
			shared, most := 0, lineWidth
			if f.Change == Changed {
				most /= 2
			}
			for shared < min(len(f.From), len(f.To)) && f.From[shared] == f.To[shared] {
				shared++
			}
			f.From, f.To = []byte(clip(string(f.From), shared, most)), []byte(clip(string(f.To), shared, most))
		}
		return []string{oneLine(f)}
	}
	lines := []string{"~ " + f.Path + ":"}
	for _, line := range LineEdits(old, now) {
		if brief {
			line = clip(line, 0, lineWidth)
		}
		lines = append(lines, "    "+line)
	}
	return lines
}

// clip shortens text, and keeps the part around an offset.
func clip(text string, at, most int) string {
	const lead = 20
	if len(text) <= most {
		return text
	}
	start := max(at-lead, 0)
	end := min(start+most, len(text))
	part := strings.ToValidUTF8(text[start:end], "")
	if start > 0 {
		part = "..." + part
	}
	if end < len(text) {
		part += "..."
	}
	return part
}

func asText(value json.RawMessage) (text string, ok bool) {
	ok = strings.HasPrefix(string(value), `"`) && json.Unmarshal(value, &text) == nil
	return text, ok
}

// LineEdits gives the lines that were removed and added, edit by edit, and none that the two texts share.
func LineEdits(oldText, newText string) (lines []string) {
	old, now := strings.Split(oldText, "\n"), strings.Split(newText, "\n")
	for _, edit := range lcs.DiffLines(old, now) {
		for _, line := range old[edit.Start:edit.End] {
			lines = append(lines, "- "+line)
		}
		for _, line := range now[edit.ReplStart:edit.ReplEnd] {
			lines = append(lines, "+ "+line)
		}
	}
	return lines
}
