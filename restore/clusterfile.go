package restore

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
)

// word is a YAML value that must be text. YAML reads 01, 1e3 and no as other things, and their spelling is then lost.
type word string

func (w *word) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(w)) != nil {
		return fmt.Errorf("a value that YAML reads as %s stands where text belongs; put it in quotes", data)
	}
	*w = word(strings.TrimSpace(string(*w)))
	return nil
}

// words is one word, or a list.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	var list []word
	err := json.Unmarshal(data, &list)
	for _, item := range list {
		if item != "" {
			*w = append(*w, string(item))
		}
	}
	return err
}

var laterDocument = regexp.MustCompile(`(?m)^\s*[^#\s%-].*\n(.*\n)*---.*\n(.*\n)*\s*[^#\s.-]`)

type clusterFile struct {
	Token   word            `json:"token"`
	Bump    json.RawMessage `json:"bump-revision"`
	From    words           `json:"from"`
	Members []struct {
		Name     word  `json:"name"`
		Place    word  `json:"place"`
		WALDir   word  `json:"wal-dir"`
		PeerURLs words `json:"peer-urls"`
	} `json:"members"`
}

// ReadClusterFile fills the options from a YAML file that describes the new cluster. Options that are already set win.
func (o *Options) ReadClusterFile(path string) error {
	return inspect.Explain(o.readClusterFile(path), o.Access)
}

func (o *Options) readClusterFile(path string) error {
	content, err := textfile.Read(path)
	if err != nil {
		return errs.Usagef("--cluster: %w", err)
	}
	if laterDocument.MatchString(content) {
		return errs.Usagef("--cluster %s holds more than one YAML document", path)
	}
	var file clusterFile
	if err := yaml.UnmarshalStrict([]byte(content), &file); err != nil {
		return errs.Usagef("--cluster %s: %w", path, textfile.YAMLError(content, err)).
			Because("Its keys are token, bump-revision, from and members; a member has name, place, peer-urls and wal-dir.")
	}
	if len(file.Members) == 0 {
		return errs.Usagef("--cluster %s lists no members", path)
	}
	var members []etcd.Member
	var places []Place
	for i, m := range file.Members {
		name := string(m.Name)
		switch {
		case name == "":
			return errs.Usagef("--cluster %s: member %d needs a name", path, i+1)
		case strings.ContainsAny(name, ",=&;%+"):
			return errs.Usagef("--cluster %s: the name %q has one of , = & ; %% +, which etcd's --initial-cluster cannot carry", path, name)
		case len(m.PeerURLs) == 0 != (len(file.Members[0].PeerURLs) == 0):
			return errs.Usagef("--cluster %s: see %s; either every member has peer-urls or none does", path, name)
		case slices.ContainsFunc(members, func(other etcd.Member) bool { return other.Name == name }):
			return errs.Usagef("--cluster %s names %s twice", path, name)
		}
		peerURLs := strings.Fields(strings.ReplaceAll(strings.Join(m.PeerURLs, ","), ",", " "))
		members = append(members, etcd.Member{Name: name, PeerURLs: peerURLs})
		if m.Place != "" {
			places = append(places, Place{string(m.Place), name, string(m.WALDir)})
		}
	}
	o.Token, o.InitialCluster = cmp.Or(o.Token, string(file.Token)), cmp.Or(o.InitialCluster, cluster.InitialCluster(members))
	if len(o.Places) == 0 {
		// With no place at all, the restore would go to whatever etcd this node has.
		if places == nil {
			return errs.Usagef("--cluster %s gives no member a place", path).
				Because("Add place: to each, or name the places on the command line.")
		}
		o.Places = places
	}
	if len(o.From) == 0 {
		o.From = file.From
	}
	bump := strings.Trim(string(file.Bump), `"`)
	automatic := bump == "" || bump == "null" || bump == "auto"
	if o.BumpRevision != nil || automatic {
		return nil
	}
	amount, err := strconv.ParseUint(bump, 10, 63)
	if err != nil {
		return errs.Usagef("--cluster %s: bump-revision is %q, and must be auto or a whole number", path, bump)
	}
	o.BumpRevision = &amount
	return nil
}
