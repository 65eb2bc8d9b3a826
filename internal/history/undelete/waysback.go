package undelete

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

const (
	// fewKeys is how many keys are named one by one, although a wider flag would take just the same.
	fewKeys = 4
	// maxKeys keeps a command within what a shell takes.
	maxKeys = 200
)

// WaysBack returns the extract commands that write some live keys of a state, and take no key that is not among them.
// It passes over the keys that extract would leave out, and those whose end a lease may have brought.
func WaysBack(state *history.State, keys []string) (commands []shell.Command) {
	if len(keys) == 0 {
		return nil
	}
	for i, s := range selections(state.Present(), keys) {
		dir := "extracted"
		if i > 0 {
			dir = fmt.Sprint(dir, "-", i+1)
		}
		commands = append(commands, state.Command("extract", state.Pin(), append(s.Flags(), "--to", dir)...))
	}
	return commands
}

func selections(t *history.Timeline, keys []string) (all []Selection) {
	var whole Selection
	for _, key := range keys {
		if p, _ := kube.ParseKey(key); p.Is("namespaces") {
			whole.Namespaces = append(whole.Namespaces, p.Name)
		}
	}
	if whole.Namespaces != nil {
		all = append(all, whole)
	}
	j := newJob(t, Output{})
	j.live = true
	folders := map[string][]string{}
	for _, key := range keys {
		c := newCandidate(key)
		if slices.Contains(whole.Namespaces, c.path.Home()) {
			continue
		}
		c.take(t.Live(key))
		_ = j.decode(c) // extract says why a key does not decode
		if j.needless(c) == "" && c.version.Lease == 0 {
			folder := kube.Folder(key)
			if c.path.Name != "" {
				folder = key[:strings.LastIndexByte(key, '/')+1]
			}
			folders[folder] = append(folders[folder], key)
		}
	}
	live := t.Keys(history.AnyKey)
	var single []string
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		lost := folders[folder]
		if prefix := history.CommonPrefix(lost); len(lost) > fewKeys && prefix != "" && countUnder(live, prefix) == len(lost) {
			all = append(all, Selection{Scope: kube.Scope{Prefix: prefix}})
		} else {
			single = append(single, lost...)
		}
	}
	for chunk := range slices.Chunk(single, maxKeys) {
		all = append(all, Selection{Keys: chunk})
	}
	return all
}

// countUnder counts the keys of a sorted list that have a prefix.
func countUnder(sorted []string, prefix string) (n int) {
	at, _ := slices.BinarySearch(sorted, prefix)
	for at+n < len(sorted) && strings.HasPrefix(sorted[at+n], prefix) {
		n++
	}
	return n
}
