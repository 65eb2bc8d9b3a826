package distro

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Edit is the new content of one of the files that etcd is started with.
type Edit struct{ File, Content string }

// EditsToJoin returns the edits after which the etcd of a data dir joins its cluster, where it would have founded one.
// It writes nothing, and returns none if the settings are right already.
//
// A setting can be a flag, a variable or a key, in a manifest, a unit, a drop-in, an env file or a config file. So each
// likely edit is tried on a copy, and is taken only if discovery then finds that setting changed, and nothing else.
func EditsToJoin(root, dataDir, initialCluster string) ([]Edit, error) {
	now := discover(root, nil)
	n := now.At(dataDir)
	if n == nil {
		return nil, fmt.Errorf("nothing that starts etcd on %s can be found", dataDir)
	}
	for _, flag := range []string{"force-new-cluster", "discovery", "discovery-token"} {
		if value := n.Flags[flag]; value != "" && value != "false" {
			return nil, fmt.Errorf("%s gives etcd --%s, which founds a cluster. Take it out", n.Origin, flag)
		}
	}
	wanted := Flags{"initial-cluster-state": "existing", "initial-cluster": initialCluster}
	if n.Flags["discovery-srv"] != "" { // DNS lists the members, and etcd refuses a second list
		delete(wanted, "initial-cluster")
	}
	if err := n.joinByHand(wanted); err != nil {
		return nil, err
	}
	edited := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		var ok bool
		if now, ok = now.set(dataDir, name, wanted[name], edited); !ok {
			return nil, fmt.Errorf("no edit of %s is found that sets %s. Set it yourself", n.Origin, shell.Quote("--"+name+"="+wanted[name]))
		}
	}
	var edits []Edit
	for _, file := range slices.Sorted(maps.Keys(edited)) {
		edits = append(edits, Edit{file, edited[file]})
	}
	return edits, nil
}

// set finds an edit that gives one setting a value, adds it to edited, and returns what discovery finds then.
func (f *finder) set(dataDir, name, value string, edited map[string]string) (*finder, bool) {
	if sameList(f.At(dataDir).Flags[name], value) {
		return f, true
	}
	// The administrator's files come before those of a package, which an upgrade would put back.
	files := slices.Sorted(maps.Keys(f.contents))
	for _, attempt := range []func(content, name, value string) []string{replacements, additions} {
		for _, file := range files {
			for _, content := range attempt(f.contents[file], name, value) {
				tried := maps.Clone(edited)
				tried[file] = content
				if after := discover(f.asked, tried); f.differsOnlyIn(after, dataDir, name, value) {
					edited[file] = content
					return after, true
				}
			}
		}
	}
	return f, false
}

func sameList(a, b string) bool {
	return slices.Equal(slices.Sorted(strings.SplitSeq(a, ",")), slices.Sorted(strings.SplitSeq(b, ",")))
}

func (f *finder) differsOnlyIn(after *finder, dataDir, name, value string) bool {
	own := f.At(dataDir)
	before, now := slices.Concat(f.Nodes, f.vacant), slices.Concat(after.Nodes, after.vacant)
	return len(after.Problems) <= len(f.Problems) && slices.EqualFunc(before, now, func(was, is Node) bool {
		want := Flags{}
		maps.Copy(want, was.Flags)
		if was.DataDir == own.DataDir {
			want[name] = value
		}
		return maps.Equal(want, is.Flags) && was.Etcd == is.Etcd && len(is.Shadowed()) <= len(was.Shadowed())
	})
}

// mention matches a setting with its value, outside a comment. Its groups are the name and the value. Between them may be
// "=", a colon, the gap between two words or list items, or the "value:" of a pod's variable.
func mention(name string) *regexp.Regexp {
	const gap = `(?:=|:[ \t]*|["']?\s+value:[ \t]*|["']?(?:,[ \t]*|[ \t]*\\\n\s*|\s+-[ \t]+|[ \t]+))\\?["']?`
	return regexp.MustCompile(`(?m)^[^#\n]*?\b(` + name + `|` + variableOf(name) + `)` + gap + `([^\s"'\\]*)`)
}

// replacements gives a file with another value at each place where it has a setting.
func replacements(content, name, value string) (contents []string) {
	for _, at := range mention(name).FindAllStringSubmatchIndex(content, -1) {
		contents = append(contents, content[:at[4]]+value+content[at[5]:])
	}
	return contents
}

// additions gives a file with a new setting. It is written as the data dir's is, or else at the end.
func additions(content, name, value string) (contents []string) {
	for _, at := range mention("data-dir").FindAllStringSubmatchIndex(content, -1) {
		lineStart, nameStart, nameEnd, valueStart, valueEnd := at[0], at[2], at[3], at[4], at[5]
		spelt := name
		if content[nameStart] == 'E' {
			spelt = variableOf(name)
		}
		restOfLine, _, _ := strings.Cut(content[valueEnd:], "\n")
		setting := spelt + content[nameEnd:valueStart] + value
		asLine := content[lineStart:nameStart] + setting + restOfLine + "\n"
		asWord, asItem := spelt+"="+value+" --", spelt+"="+value+`", "--`
		if strings.Trim(restOfLine, `"', \`) == "" && !strings.Contains(content[lineStart:nameStart], "ExecStart") {
			contents = append(contents, content[:lineStart]+asLine+content[lineStart:])
		}
		contents = append(contents, content[:nameStart]+asWord+content[nameStart:], content[:nameStart]+asItem+content[nameStart:])
	}
	whole := strings.TrimSuffix(content, "\n") + "\n"
	return append(contents, whole+variableOf(name)+"="+value+"\n", whole+name+": "+value+"\n")
}
