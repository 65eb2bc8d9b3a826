package redact_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// sent is everything that goes through Copy.
type sent struct {
	Facts   facts.Source
	Outline bundle.Outline
	Joint   bundle.Joint
	Logs    []diagnose.Log
}

const canary = "hunter2"

func newRedactor(scope redact.Scope) *redact.Redactor {
	r := redact.New(redact.Key{1}, scope)
	r.AddSource("m1")
	r.AddCustomType("widgets.example.com")
	return r
}

// is compares a redacted text with one that has # for each hash.
func is(t *testing.T, got, want string) {
	t.Helper()
	if got = redact.Hashes.ReplaceAllString(got, "#"); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func TestEveryTextFieldIsClassified(t *testing.T) {
	fields := map[string]bool{}
	redact.TextFields(reflect.TypeFor[sent](), fields)
	for name, classified := range fields {
		if !classified {
			t.Errorf("%s is lost in bundles until it is added to classes, or for a uint32 to isChecksum", name)
		}
	}
	for name := range redact.Classified() {
		if !fields[name] {
			t.Errorf("%s is classified, and is no field of a bundle", name)
		}
	}
}

func TestWhatIsNotClassifiedIsDropped(t *testing.T) {
	type added struct {
		Text   string
		Bytes  []byte
		Array  [7]byte
		List   []string
		Map    map[string]int
		Any    any
		Nested *struct{ Text string }
		Count  int
	}
	got := redact.Copy(newRedactor(redact.Scope{KeyNames: true}), added{
		canary, []byte(canary), [7]byte([]byte(canary)), []string{canary}, map[string]int{canary: 1}, canary, &struct{ Text string }{canary}, 7,
	})
	if want := (added{List: []string{""}, Nested: &struct{ Text string }{}, Count: 7}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	fields := map[string]bool{}
	redact.TextFields(reflect.TypeFor[added](), fields)
	if len(fields) != 7 {
		t.Errorf("the check of the fields sees only %v", fields)
	}
}

// fill puts text into every field that may hold any from a source.
func fill(v reflect.Value, s string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(s)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), s)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), s)
	case reflect.Struct:
		constant := redact.Classified()
		for field := range v.Type().Fields() {
			if field.IsExported() && !constant[v.Type().String()+"."+field.Name] {
				fill(v.FieldByIndex(field.Index), s)
			}
		}
	default:
	}
}

func TestNoFieldLetsTextThrough(t *testing.T) {
	for _, form := range []string{
		"%s", "/registry/%s/%[1]s", "/registry/%s.io/%[1]s/%[1]s/%[1]s", "/registry/secrets/%s/%[1]s", "snap/%s.wal", "https://%s:%[1]s@%[1]s:1/%[1]s",
		"ssh://%s@%[1]s/%[1]s", "put %s (1 B) (user %[1]s)", "txn: delete [%s, %[1]s), maybe put %[1]s (1 B) and 2 more", "auth user add %s",
		"the db of %s at index 3", "its owner reference names %s/v1 %[1]s, but its UID is that of the %[1]s %[1]s %[1]s", "its JSON does not decode: %s",
		"aescbc:%s:%[1]s: the encryption config has no key of that name", "replay entry 3: etcd's own code failed: %s: %[1]s", "%s\xff\n",
		"no source holds %s %[1]s/%[1]s, %[1]s and 2 more, which other objects name as their owner", "row 3 missing from index %s",
	} {
		var all sent
		fill(reflect.ValueOf(&all).Elem(), fmt.Sprintf(form, canary))
		all.Outline.Filesystem.Type = "" // the kernel's word
		if out, err := json.Marshal(redact.Copy(newRedactor(redact.Scope{HideAddresses: true}), all)); err != nil || strings.Contains(string(out), canary) {
			t.Errorf("%q: %v %s", form, err, regexp.MustCompile(`.{0,60}`+canary).Find(out))
		}
	}
}

// k3s names this key after a plain hash of the server's token.
func TestTheBootstrapKeyIsNeverNamed(t *testing.T) {
	is(t, redact.Copy(newRedactor(redact.Scope{KeyNames: true}), verdict.KeyDiff{Key: "/bootstrap/f52fbd32b2b3"}).Key, "/bootstrap/#")
}

func TestKeysKeepOnlyAKnownResource(t *testing.T) {
	for key, want := range map[string]string{
		"/registry/secrets/shop/db":                "/registry/secrets/#",
		"/registry/services/specs/shop/web":        "/registry/services/specs/#",
		"/kubernetes.io/minions/node1":             "/kubernetes.io/minions/#",
		"/registry/example.com/widgets/shop/first": "/registry/example.com/widgets/#",
		"/registry/db.corp/primary/10.0.0.1":       "#/#",
		"/registry/payments/host":                  "#/#",
		"/registry/health":                         "/registry/#",
		"/app/users/1":                             "#/#",
		"flat":                                     "#",
	} {
		is(t, redact.Copy(newRedactor(redact.Scope{}), verdict.KeyDiff{Key: key}).Key, want)
		is(t, redact.Copy(newRedactor(redact.Scope{KeyNames: true}), verdict.KeyDiff{Key: key}).Key, key)
	}
}

// Bundles of different releases are compared, and looked up, by these.
func TestHashesNeverChange(t *testing.T) {
	key := redact.Key{1}
	got := fmt.Sprintf("%s %s %x", key.ID(), key.Hash("/app/users/1"), uint64(redact.Copy(redact.New(key, redact.Scope{}), mvcc.Digest(255))))
	if want := "ea3d7f420d2b740b anon-d5e91c25929257c9 cef35f60ebd8ddc7"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if again, err := redact.ParseKey(" " + key.File()); err != nil || again != key {
		t.Errorf("the key file gives %v, %v", again, err)
	}
}

func TestChecksumsDependOnTheKey(t *testing.T) {
	proof := recovery.Proof{Parts: map[string]uint32{mvcc.PartAuth: 7}, Trail: []measure.Checkpoint{{Digest: 7}}}
	under := func(key byte) string {
		return fmt.Sprint(redact.Copy(redact.New(redact.Key{key}, redact.Scope{}), proof))
	}
	a, b := redact.Copy(redact.New(redact.Key{1}, redact.Scope{}), proof), redact.Copy(redact.New(redact.Key{2}, redact.Scope{}), proof)
	if under(1) != fmt.Sprint(a) || a.Parts[mvcc.PartAuth] == b.Parts[mvcc.PartAuth] || a.Trail[0] == b.Trail[0] {
		t.Errorf("under two keys: %v and %v", a, b)
	}
}

func TestNumbersFromDamageKeepOnlyTheirMagnitude(t *testing.T) {
	r := newRedactor(redact.Scope{})
	got := fmt.Sprintf("%x %x %x %x %x", redact.Copy(r, wal.Damage{Length: 0x68756e74}).Length, redact.Copy(r, bolt.Damage{Kind: bolt.OutOfRange, Page: 0x68756e74}).Page,
		redact.Copy(r, facts.DB{Index: 0x68756e7465723221}).Index, redact.Copy(r, facts.DB{Revision: 3_000_000_001}).Revision, redact.Copy(r, mvcc.End).Main)
	is(t, got, "68000000 68000000 6800000000000000 b2d05e01 7fffffffffffffff")
}

func TestSentencesKeepTheirWords(t *testing.T) {
	r := newRedactor(redact.Scope{})
	put := wal.WriteSummary{Key: "/registry/pods/a/b", Size: 1536, Lease: 0x694d7b1f00000001}
	maybe := wal.WriteSummary{Key: put.Key, Size: 9, Conditional: true}
	for want, entry := range map[string]wal.EntrySummary{
		"put /registry/pods/# (1.5 KiB, lease 694d7b1f00000001)": {Op: wal.OpPut, User: "bob", Writes: []wal.WriteSummary{put}},
		"txn: maybe put /registry/pods/# (9 B), delete [#, #) and delete #/#": {
			Op: wal.OpTxn, Writes: []wal.WriteSummary{maybe, {Delete: true, Key: "a", End: "b"}, {Delete: true, Key: "/a/b"}},
		},
		"auth user passwd [withheld]": {Op: wal.OpAuth, AuthRequest: "user passwd", AuthSubject: "bob"},
		"compact at revision 12":      {Op: wal.OpCompact, Revision: 12},
	} {
		entry.Decoded = true
		is(t, redact.Copy(r, entry).String(), want)
	}
	is(t, redact.Copy(r, wal.EntrySummary{Told: "something of bob's"}).String(), "[withheld]")
	widget, web := kube.Identity{APIVersion: "example.com/v1", Kind: "Widget"}, kube.Identity{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"}
	is(t, redact.Copy(r, kube.Problem{Kind: kube.OwnerOfOtherType, Named: widget, Owner: web}).String(),
		"its owner reference names example.com/v1 Widget, but its UID is that of the apps/v1 Deployment #")
	is(t, r.Failure("read m1: read m1/member/snap/db: input/output error"), "read m1: read #: input/output error")
}

// What support reads is the engine's own sentence, made from redacted fields.
func TestConclusionsAreRedactedBeforeTheyAreWorded(t *testing.T) {
	m1, stranger := verdict.ReplicaID{Source: "m1", File: verdict.MainDB}, verdict.ReplicaID{Source: canary}
	owners := &kine.Loss{Kind: kine.MissingOwners, Owners: []kube.Orphan{{Kind: "Deployment", Namespace: canary, Name: canary}}}
	stored, err := json.Marshal(redact.Copy(newRedactor(redact.Scope{}), recovery.Proof{
		Why:  verdict.Choice{Ranking: []verdict.Standing{{Source: "m1", Reach: wal.Position{Term: 2, Index: 9}}, {Source: canary, Wrong: true}}},
		Base: verdict.Origin{Base: verdict.Rewound, Replica: verdict.ReplicaID{Source: "m1", File: "snap/" + canary}, Index: 4},
		Losses: []verdict.Loss{
			{Cause: verdict.FewLogs, Count: 3, Voters: []string{canary, canary + "b"}},
			{Cause: verdict.Contradicted, Of: m1, Keys: []string{"/registry/secrets/" + canary}},
			{Cause: verdict.InTable, Table: owners},
		},
		Assumptions: []verdict.Assumption{{Premise: verdict.Trusted, Of: stranger}},
		Notes:       []verdict.Note{{Told: canary}},
		Conflict:    &verdict.Conflict{Dispute: verdict.Differ, A: m1, B: stranger, Keys: []verdict.KeyDiff{{Key: canary, State: verdict.Changed}}},
	}))
	if err != nil {
		t.Fatal(err)
	}
	var p recovery.Proof
	if err := json.Unmarshal(stored, &p); err != nil {
		t.Fatal(err)
	}
	is(t, p.Why.String(), "it reaches index 9 at term 2; # holds wrong data")
	is(t, p.Base.String(), "snap/# of m1, wound back to index 4")
	is(t, string(p.Losses[0].Kind())+": "+p.Losses[0].String(), "too-few-logs: the whole logs of only 1 of 3 voters are at hand; # and # could have "+
		"acknowledged later writes by themselves. Add one of their data dirs as a source to rule that out")
	is(t, p.Losses[1].String(), "the db of m1 does not match the log, which leads to no other state that is as late: /registry/secrets/#")
	is(t, p.Losses[2].String(), "no source holds Deployment #/#, which other objects name as their owner")
	is(t, p.Assumptions[0].String(), "# is left out, as --trust says")
	is(t, p.Notes[0].String(), "[withheld]")
	is(t, p.Conflict.String(), "the db of m1 and # differ, and the log does not reach back to where they part: they hold different bytes for #")
}

func TestFlagsAndPlaces(t *testing.T) {
	node := distro.Node{DataDir: "/home/bob/etcd", Flags: distro.Flags{
		"name": "cp1", "snapshot-count": "10000", "experimental-max-learners": "2", "election-timeout": canary, "initial-cluster-token": canary,
		"root-password": canary, canary: "1", "auth-token": "jwt,priv-key=" + canary, "initial-cluster": "cp1=https://10.0.0.1:2380,cp2=https://[::1]:2380",
		"advertise-client-urls": "https://bob:" + canary + "@cp1:2379/x?y", "listen-client-urls": "https://bob:12/" + canary + "@cp1", "listen-peer-urls": "http://bob:1,x@cp1",
	}}
	safe := redact.Copy(newRedactor(redact.Scope{}), node)
	is(t, fmt.Sprint(safe.DataDir, " ", safe.Flags), "/home/#/etcd map[(others withheld):2 advertise-client-urls:https://cp1:2379/# auth-token:# election-timeout:# "+
		"experimental-max-learners:2 initial-cluster:cp1=https://10.0.0.1:2380,cp2=https://[::1]:2380 initial-cluster-token:# listen-client-urls:# listen-peer-urls:# name:cp1 snapshot-count:10000]")
	hidden := newRedactor(redact.Scope{HideAddresses: true})
	is(t, redact.Copy(hidden, node).Flags["initial-cluster"], "#=https://#:2380,#=https://[::1]:2380")
	is(t, hidden.Source("ssh://bob@cp1:22/var/lib/shop/etcd"), "ssh://#:22/var/lib/#/etcd")

	r := newRedactor(redact.Scope{})
	is(t, r.Source("ssh://bob@cp1:22/var/lib/etcd"), "ssh://cp1:22/var/lib/etcd")
	r.Vouch(etcd.Member{Name: "cp1"})
	is(t, redact.Copy(r, etcd.Member{Name: "cp1"}).Name+" "+redact.Copy(r, etcd.Member{Name: "cp" + canary}).Name, "cp1 #")
}

// A source that cannot be read is named in a caveat, as it was typed.
func TestASourceNeverNamesAUser(t *testing.T) {
	for name, want := range map[string]string{
		"bob@cp2:/var/lib/etcd":                 "#",
		"bob@cp2/var/lib/etcd":                  "#",
		"ssh:/bob@cp2/var/lib/etcd":             "#",
		"sftp://bob@cp2/var/lib/etcd":           "#",
		"https://bob:hunter2@store/backup.db":   "https://store/#",
		"https://store/backup.db?token=hunter2": "https://store/#",
		"/home//bob/etcd":                       "/home//#/etcd",
		"ssh://cp2/home/./bob/etcd":             "ssh://cp2/home/./#/etcd",
		"/mnt/@daily/etcd@2/backup-10:30.db":    "/mnt/@daily/etcd@2/backup-10:30.db",
	} {
		is(t, newRedactor(redact.Scope{}).Source(name), want)
	}
}

func TestLogKeepsOnlyEtcdsOwnWords(t *testing.T) {
	const fatal = `{"level":"fatal","ts":"2024-05-01T10:00:00.5Z","msg":"failed to recover v3 backend from snapshot","error":"open /x/hunter2: permission denied"}`
	const fatalSafe = `2024-05-01T10:00:00.5Z fatal failed to recover v3 backend from snapshot error="[withheld]: permission denied"`
	docker, _ := json.Marshal(map[string]string{"log": fatal + "\n"})
	for line, want := range map[string]string{
		fatal: fatalSafe, "2024-05-01T10:00:01Z stderr F " + fatal: fatalSafe, string(docker): fatalSafe,
		`{"level":"warn","msg":"apply request took too long","took":"1.5s","request":"key:\"hunter2\"","hunter2":1,"index":"hunter2","term":4}`: `warn apply request took too long term=4 took="1.5s"`,
		`{"level":"info","msg":"storing new hash","hash":12345,"revision":9}`:                                                                   "info storing new hash revision=9",
		`{"level":"info","msg":"added a user","user-name":"hunter2"}`:                                                                           "info added a user",
		`{"level":"info","msg":"8e9e05c52164694d became leader at term 2"}`:                                                                     "info 8e9e05c52164694d became leader at term 2",
		`{"level":"info","msg":"hunter2"}`:                                                                                                      "[1 line withheld]",
		"2019-01-02 03:04:05.678901 N | auth: added a new user: hunter2":                                                                        "2019-01-02 03:04:05.678901 info added a new user: [withheld]",
		"panic: hunter2 Page expected to be: 7":                                                                                                 "panic [withheld] [has: Page expected to be]",
		"hunter2\n\tgoroutine 1":                                                                                                                "[2 lines withheld]",
	} {
		is(t, newRedactor(redact.Scope{}).Log(line), want+"\n")
	}
}
