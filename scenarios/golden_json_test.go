package scenarios

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/golden"
)

// goldenDir stands in golden files for the folder of the test that wrote them.
const goldenDir = "/DIR"

// varying names the fields whose type is promised and whose value is not: prose, and what depends on the machine, the
// clock, chance or how tightly a db is packed.
var varying = strings.Fields(`verdict summary evidence consequences risk advice prevent next steps notes why claim text reason reach request
	commands warnings note grounds first_divergent_entry undelete extract restore caveats left_out
	bytes_needed bytes_free db_size packed_size size_after_compaction kept_in`)

// kept returns how the document now breaks the promise of old, or "". It may have more fields, more items in a list,
// and a value where old has null.
func kept(path string, old, now any, exact bool) string {
	if old == nil {
		return ""
	}
	if reflect.TypeOf(old) != reflect.TypeOf(now) {
		return fmt.Sprintf("%s was %#v and is %#v", path, old, now)
	}
	switch old := old.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(old)) {
			value, has := now.(map[string]any)[name]
			if !has {
				return path + "." + name + " is gone"
			}
			if broken := kept(path+"."+name, old[name], value, exact && !slices.Contains(varying, name)); broken != "" {
				return broken
			}
		}
	case []any:
		for i, item := range old {
			items, broken := now.([]any), path+" has lost its items"
			for j := 0; j < len(items) && broken != ""; j++ {
				if other := kept(path+"[]", item, items[j], exact); other == "" || j == min(i, len(items)-1) {
					broken = other
				}
			}
			if broken != "" {
				return broken
			}
		}
	default:
		if exact && old != now {
			return fmt.Sprintf("%s was %v and is %v", path, old, now)
		}
	}
	return ""
}

// abridge keeps, of each list, the items that show a field or a type that no earlier one does.
func abridge(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name := range value {
			value[name] = abridge(value[name])
		}
	case []any:
		shown := []any{}
		for _, item := range value {
			item = abridge(item)
			if len(shown) < 2 || kept("", []any{item}, shown, false) != "" {
				shown = append(shown, item)
			}
		}
		return shown
	}
	return value
}

func document(t testing.TB, content string) (value any) {
	in := json.NewDecoder(strings.NewReader(content))
	in.UseNumber()
	fixtures.Must(t, in.Decode(&value))
	return value
}

func TestGoldenCheckAllowsOnlyAdditions(t *testing.T) {
	const old = `{"a": 1, "summary": "x", "unknown": null, "list": [{"id": "p", "n": 2}]}`
	for now, broken := range map[string]string{
		`{"a": 1, "summary": "y", "unknown": 3, "list": [{"id": "o"}, {"id": "p", "n": 2, "m": 0}], "b": 0}`: "",
		strings.Replace(old, `"a"`, `"A"`, 1):       ".a is gone",
		strings.Replace(old, `"unknown"`, `"u"`, 1): ".unknown is gone",
		strings.Replace(old, `, "n": 2`, ``, 1):     ".list[].n is gone",
		strings.Replace(old, `1`, `"1"`, 1):         `.a was "1" and is "1"`,
		strings.Replace(old, `1`, `7`, 1):           ".a was 1 and is 7",
		strings.Replace(old, `"x"`, `null`, 1):      `.summary was "x" and is <nil>`,
	} {
		same(t, now, kept("", document(t, old), document(t, now), true), broken)
	}
}

// goldenScenes has, for each recorded incident, the commands to run on it in order: "NAME: ARGUMENTS". A name that ends
// in ~ promises types only.
var goldenScenes = map[string][]string{
	"probe-crashloop": {
		"diagnose-cluster: diagnose m1 m2 m3",
		"restore-planned: restore m1 m2 --initial-cluster-token golden",
		"restore: restore m1 m2 m3 --initial-cluster-token golden --apply",
		"cleanup: cleanup m1 m2 m3 --apply",
	},
	"stale-db": {
		"diagnose: diagnose m1 --deep",
		"repair-planned: repair m1 --save-plan plan.json",
		"apply: apply plan.json",
		"undo: undo m1 --apply",
		"repair: repair m1 --apply",
	},
	"db-root-lost-no-wal": {
		"export-salvage: export m1 --to out.db --accept-data-loss",
	},
	"diverged-member": {
		"compare: compare m1 m2 m3",
		"bundle~: bundle m1 m2 m3 --to b.tar.gz",
		"bundle-reveal~: bundle reveal anon-0000000000000000 m1",
	},
	"accidental-delete": {
		"inspect: inspect m1",
		"inspect-wal: inspect wal m1 --index 1500-1506",
		"inspect-snap: inspect snap m1",
		"inspect-db: inspect db m1",
		"inspect-keys: inspect keys m1",
		"inspect-space: inspect space m1",
		"hashkv: hashkv m1",
		"carve: carve m1/member/wal/0000000000000000-0000000000000000.wal --to carved",
		"export: export m1 --at-revision 1253 --to out.db",
	},
	"backups": {
		"diagnose-backup: diagnose cut.db",
		"backups~: backups . --max-age 0.001s",
		"export-from-folder~: export . --to from-folder.db",
		"snapshot-status: snapshot status good.db",
		"snapshot-restore: snapshot restore good.db --data-dir new",
		"carve-db: carve good.db --to carved",
		"version~: version",
		"drill~: drill",
	},
	"kine-vanished": {
		"diagnose-kine: diagnose after before",
		"inspect-kine: inspect before",
		"inspect-db-kine: inspect db before",
		"inspect-wal-kine: inspect wal before --limit 3",
		"repair-kine: repair after --with before --apply",
	},
	"kubernetes": {
		"get: get m1 namespace/kept",
		"history: history m1 namespace/shop-kllxzn",
		"deletions: deletions m1",
		"export-at-time: export m1 --at-time 2026-12-25T04:25:55Z --to timed.db",
		"get-at-time: get m1 namespace/kept --at-time 2026-12-25T04:25:55Z",
		"undelete: undelete m1 --namespace shop-kllxzn --encryption-config encryption.yaml --to undeleted",
		"diff: diff m1 --from-revision 247 --encryption-config encryption.yaml",
		"extract: extract m1 --at-revision 247 --kind ConfigMap,Service --encryption-config encryption.yaml --to extracted",
	},
}

func TestGoldenJSON(t *testing.T) {
	t.Parallel()
	for incident, steps := range goldenScenes {
		t.Run(incident, func(t *testing.T) {
			t.Parallel()
			dir := fixtures.Incident(t, incident).Dir
			for _, step := range steps {
				name, args, _ := strings.Cut(step, ": ")
				name, typesOnly := strings.CutSuffix(name, "~")
				in(t, dir).promiseJSON(name, typesOnly, strings.Fields(args)...)
			}
		})
	}
}

// replace has no recorded incident, since it needs a cluster that runs.
func TestGoldenJSONOfAHalfAliveCluster(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	h.loseLog(h.Members[2])
	h.tool.promiseJSON("diagnose-live", true, "diagnose", "m1", "m3", "gone")
	h.tool.promiseJSON("replace", true, "replace", "m3", "--apply")
}

// promiseJSON holds what a command prints to the golden file of that name.
func (c tool) promiseJSON(name string, typesOnly bool, args ...string) {
	t := c.t
	o := c.run(append(args, "-o", "json")...)
	if o.stdout == "" {
		t.Fatal(o)
	}
	content := strings.ReplaceAll(o.stdout, c.dir, goldenDir)
	short, err := json.MarshalIndent(abridge(document(t, content)), "", "  ")
	fixtures.Must(t, err)
	golden.Promise(t, "json/"+name+".json", string(short)+"\n", func(old string) {
		if broken := kept(name, document(t, old), document(t, content), !typesOnly); broken != "" {
			t.Error(broken)
		}
	})
}
