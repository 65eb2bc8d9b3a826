package restore

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/internal/distro"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/remedy"
)

// words is a YAML value that people write as one word, a comma-separated list, or a list.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]string)(w))
	}
	one := string(data) // a number
	if data[0] == '"' || one == "null" {
		one = ""
		if err := json.Unmarshal(data, &one); err != nil {
			return err
		}
	}
	if one != "" {
		*w = words{one}
	}
	return nil
}

type clusterFile struct {
	Token   string `json:"token"`
	Bump    words  `json:"bump-revision"`
	From    words  `json:"from"`
	Members []struct {
		Name     string `json:"name"`
		Place    string `json:"place"`
		WALDir   string `json:"wal-dir"`
		PeerURLs words  `json:"peer-urls"`
	} `json:"members"`
}

// ReadClusterFile fills the options from a YAML file that describes the new cluster. Options that are already set win.
func (o *Options) ReadClusterFile(path string) error {
	content, err := distro.ReadText(path)
	if err != nil {
		return fail.Usagef("--cluster: %w", err)
	}
	var file clusterFile
	if err := yaml.UnmarshalStrict([]byte(content), &file); err != nil {
		return fail.Usagef("--cluster %s: %w", path, err).Because("Its keys are token, bump-revision, from and members; a member has name, place, peer-urls and wal-dir.")
	}
	if len(file.Members) == 0 {
		return fail.Usagef("--cluster %s lists no members", path)
	}
	var members []etcd.Member
	var places []Place
	for i, m := range file.Members {
		if m.Name == "" || len(m.PeerURLs) == 0 != (len(file.Members[0].PeerURLs) == 0) {
			return fail.Usagef("--cluster %s: member %d needs a name, and either every member has peer-urls or none does", path, i+1)
		}
		members = append(members, etcd.Member{Name: m.Name, PeerURLs: strings.Fields(strings.ReplaceAll(strings.Join(m.PeerURLs, ","), ",", " "))})
		if m.Place != "" {
			places = append(places, Place{m.Place, m.Name, m.WALDir})
		}
	}
	o.Token, o.InitialCluster = cmp.Or(o.Token, file.Token), cmp.Or(o.InitialCluster, remedy.InitialCluster(members))
	if len(o.Places) == 0 {
		o.Places = places
	}
	if len(o.From) == 0 {
		o.From = file.From
	}
	if bump := strings.Join(file.Bump, ","); o.BumpRevision == nil && bump != "" && bump != "auto" {
		amount, err := strconv.ParseUint(bump, 10, 63)
		if o.BumpRevision = &amount; err != nil {
			return fail.Usagef("--cluster %s: bump-revision is %q, and must be auto or a whole number", path, bump)
		}
	}
	return nil
}
