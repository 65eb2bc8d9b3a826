package scenarios

import (
	"bytes"
	"encoding/base64"
	enc "encoding/binary"
	"encoding/hex"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

var (
	canarySeeds  = flag.Int("canary-seeds", 3, "the number of members in which to plant canaries")
	canaryRounds = flag.Int("canary-rounds", 12, "the number of times that each is damaged")
)

// canaries hands out canaries, and looks for them.
type canaries struct {
	*rand.Rand
	// planted maps each canary to where it was put.
	planted map[string]string
}

func (a *canaries) canary(where string) string {
	const letters = "ghijklmnopqrstuvwxyz" // no hash has these
	name := make([]byte, 16)
	for i := range name {
		name[i] = letters[a.IntN(len(letters))]
	}
	a.planted[string(name)] = where
	return string(name)
}

// fill replaces each @ with a new canary.
func (a *canaries) fill(where, form string) string {
	return regexp.MustCompile(`@`).ReplaceAllStringFunc(form, func(string) string { return a.canary(where) })
}

var (
	decimalNumbers = regexp.MustCompile(`-?\d{10,20}`)
	hexRuns        = regexp.MustCompile(`[0-9a-fA-F]{13,}`)
	base64Runs     = regexp.MustCompile(`[\w+/-]{12,}`)
)

// readings returns a text, and all that it may be an encoding of.
func readings(content string) []byte {
	out := []byte(strings.ToLower(content))
	number := func(n uint64) { out = enc.BigEndian.AppendUint64(enc.LittleEndian.AppendUint64(out, n), n) }
	for _, digits := range decimalNumbers.FindAllString(content, -1) {
		signed, _ := strconv.ParseInt(digits, 10, 64)
		unsigned, _ := strconv.ParseUint(digits, 10, 64)
		number(uint64(signed))
		number(unsigned)
		number(unsigned / fixtures.PageSize)
	}
	for _, run := range hexRuns.FindAllString(content, -1) {
		n, _ := strconv.ParseUint(run, 16, 64)
		number(n)
		for skip := range 2 {
			decoded, _ := hex.DecodeString(run[skip:])
			out = append(out, decoded...)
		}
	}
	for _, run := range base64Runs.FindAllString(content, -1) {
		for skip := range 4 {
			decoded, _ := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(run[skip:]))
			out = append(out, decoded...)
		}
	}
	return out
}

// escaped says where seven bytes of some canary show, or returns "".
func (a *canaries) escaped(files map[string]string) string {
	const enough = 7
	parts := map[[enough]byte]string{}
	for canary := range a.planted {
		for i := range len(canary) - enough + 1 {
			parts[[enough]byte([]byte(canary[i:]))] = canary
		}
	}
	for name, content := range files {
		all := readings(name + "\n" + content)
		for i := range len(all) - enough + 1 {
			if canary, ok := parts[[enough]byte(all[i:])]; ok {
				return fmt.Sprintf("%s, from %s, is in %s: %q", canary, a.planted[canary], name, all[max(i-80, 0):min(i+40, len(all))])
			}
		}
	}
	return ""
}

func TestCanariesAreSeenHoweverEncoded(t *testing.T) {
	a := &canaries{rand.New(rand.NewPCG(1, 1)), map[string]string{}}
	canary := []byte(a.canary("here"))
	for _, form := range []string{
		strings.ToUpper(string(canary)), "a" + hex.EncodeToString(canary), base64.StdEncoding.EncodeToString(append([]byte("x"), canary...)),
		fmt.Sprint(enc.LittleEndian.Uint64(canary)), fmt.Sprintf("%x", enc.LittleEndian.Uint64(canary[3:])),
	} {
		if a.escaped(map[string]string{"file": `{"x": "` + form + `"}`}) == "" {
			t.Errorf("%s is not seen in %s", canary, form)
		}
	}
}

// store writes canaries through real etcd, as a user whose name and password are canaries too.
func (a *canaries) store(t *testing.T, c *fixtures.Cluster) {
	ctx := t.Context()
	user, password, role := a.canary("a user"), a.canary("a password"), a.canary("a role")
	must := func(_ any, err error) { t.Helper(); fixtures.Must(t, err) }
	must(c.Client().RoleAdd(ctx, role))
	must(c.Client().UserAdd(ctx, user, password))
	c.EnableAuth()
	must(c.Client().UserGrantRole(ctx, user, "root"))
	client, err := c.Members[0].Dial(user, password)
	fixtures.Must(t, err)
	defer client.Close()
	const object = `{"apiVersion":"v1","kind":"ConfigMap","data":{"@":"@"},"metadata":{"name":"@","namespace":"@","uid":"@","annotations":{"@":"@"}%s}}`
	keys := []string{
		"/registry/secrets/@/@",
		"/registry/configmaps/@/@",
		"/registry/namespaces/@",
		"/registry/@/@",
		"/registry/@.io/@/@/@",
		"/@/@/@",
		"@",
		"/registry/pods/@/@\xff\n",
	}
	values := []string{
		fmt.Sprintf(object, ""), fmt.Sprintf(object, ""), fmt.Sprintf(object, ""), "@", `{"@": @}`, "k8s:enc:aescbc:v1:@:@", "k8s:enc:@:@:@:@",
		fmt.Sprintf(object, `,"ownerReferences":[{"apiVersion":"@/v1","kind":"@","name":"@","uid":"@"}]`),
		fmt.Sprintf(object, `,"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"@"}]`),
	}
	for i := range 120 {
		key := a.fill("a key", keys[a.IntN(len(keys))])
		put := clientv3.OpPut(key, a.fill("a value", values[a.IntN(len(values))]))
		must(client.Do(ctx, []clientv3.Op{put, clientv3.OpTxn(nil, []clientv3.Op{put, clientv3.OpDelete(a.canary("a range"), clientv3.WithPrefix())}, nil)}[i%2]))
		if a.IntN(8) == 0 {
			must(client.Delete(ctx, key))
		}
	}
}

// surround writes a node's configuration and log.
func (a *canaries) surround(t *testing.T, root, log string) {
	fixtures.WriteFile(t, root+"/etc/systemd/system/etcd.service", a.fill("a unit",
		"[Service]\nEnvironmentFile=/etc/etcd.env\nEnvironment=@=@\nExecStart=/usr/bin/etcd --data-dir=/var/lib/etcd --@=@\n"))
	fixtures.WriteFile(t, root+"/etc/etcd.env", strings.ReplaceAll(a.fill("an env file",
		"ETCD_ROOT_PASSWORD=@\nETCD_@=@\nAWS_SECRET_ACCESS_KEY=@\nETCD_INITIAL_CLUSTER_TOKEN=@\n"+
			"ETCD_AUTH_TOKEN=jwt,priv-key=@\nETCD_DISCOVERY=https://d.example/@\nETCD_SNAPSHOT_COUNT=@\nETCD_LOG_LEVEL=@\nETCD_FEATURE_GATES=@=@\n"+
			"ETCD_INITIAL_ADVERTISE_PEER_URLS=https://@:@AT10.0.0.1:2380/@?@\nETCD_INITIAL_CLUSTER=m1=https://@:@AT10.0.0.1:2380\n"), "AT10", "@10"))
	fixtures.WriteFile(t, root+"/etc/kubernetes/ssl/encryption.yaml",
		"kind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n  - aescbc: {keys: [{name: "+
			a.canary("a key's name")+", secret: "+base64.StdEncoding.EncodeToString([]byte(a.canary("an encryption key")))+"}]}\n")
	lines := slices.Collect(strings.Lines(log))
	for range 40 {
		line := lines[a.IntN(len(lines))]
		at := a.IntN(len(line))
		lines = append(lines, line[:at]+a.canary("inside a log line")+line[at:])
	}
	fixtures.WriteFile(t, root+"/etcd.log", strings.Join(lines, "")+a.fill("a log", "@\n2019-01-02 03:04:05.678901 C | @: @\n"+
		`{"level":"@","ts":"@","msg":"added a user","error":"@: @","@":1,"path":"/@/@","took":"@","cluster-id":"@"}`+"\n\n\n\n\n"+`{"level":"fatal","msg":"@","error":"@"}`+"\npanic: @\n"))
}

// damage writes canaries over the files, mostly where the readers take numbers and names from.
func (a *canaries) damage(t *testing.T, dir string) {
	db, segment := fixtures.DB(dir), fixtures.LastSegment(t, dir)
	pages, frames := fixtures.Pages(t, db), fixtures.Frames(t, segment)
	whole, err := os.ReadFile(db)
	fixtures.Must(t, err)
	for range 1 + a.IntN(3) {
		bad := []byte(a.fill("damage", strings.Repeat("@", 1+a.IntN(4))))[a.IntN(8):]
		switch page := pages[a.IntN(len(pages))]; a.IntN(7) {
		case 0:
			fixtures.Overwrite(t, db, page.Offset+a.Int64N(page.Size), bad)
		case 1:
			fixtures.Overwrite(t, db, page.Offset+8*a.Int64N(8), bad)
		case 2, 3:
			marks := []string{"consistent_index", "term", "peerURLs", `"name":"`, "clientURLs", "authUsers", "clusterVersion", "storageVersion", "/registry/", "_\x00\x00\x00\x00\x00\x00\x00"}
			mark := marks[a.IntN(len(marks))]
			shift := []int{len(mark), len(mark) + 3, 0, -8}[a.IntN(4)]
			for _, at := range regexp.MustCompile(regexp.QuoteMeta(mark)).FindAllIndex(whole, 12) {
				fixtures.Overwrite(t, db, int64(at[0]+shift), bad[:8])
			}
		case 4:
			fixtures.Overwrite(t, segment, frames[a.IntN(len(frames))].Offset+[]int64{0, 9, a.Int64N(60)}[a.IntN(3)], bad)
		case 5:
			snaps := fixtures.Snaps(t, dir)
			fixtures.Overwrite(t, snaps[len(snaps)-1], a.Int64N(200), bad)
		case 6:
			fixtures.WriteFile(t, filepath.Join(dir, "member", a.fill("a file's name",
				[]string{"@", "snap/@.snap", "snap/db.tmp@", "snap/tmp@", "wal/@.wal.broken"}[a.IntN(5)])), string(bad))
		}
	}
}

// Whatever is stored, configured, logged or damaged, a default bundle has none of it, and gives the node's findings.
func TestCanariesNeverReachABundle(t *testing.T) {
	t.Parallel()
	for seed := range *canarySeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			a := &canaries{rand.New(rand.NewPCG(uint64(seed), 7)), map[string]string{}}
			c := fixtures.NewCluster(t, fixtures.Current[seed%len(fixtures.Current)], 1, 0, "--snapshot-count=60", "--bcrypt-cost=4",
				"--log-level=debug", "--initial-cluster-token="+a.canary("the cluster token")).Start()
			a.store(t, c)
			c.Stop()
			root, out := t.TempDir(), t.TempDir()
			a.surround(t, root, c.Members[0].Log())
			tool, dir := in(t, root).with(distro.RootVariable+"="+root, "PATH="), root+"/var/lib/etcd"
			for round := range *canaryRounds {
				fixtures.Must(t, os.RemoveAll(dir))
				fixtures.CopyTo(t, c.Members[0].Dir, dir)
				if round > 0 {
					a.damage(t, dir)
				} else if a.escaped(bundleFiles(t, tool.bundleTo(out, "--include-key-names"))) == "" {
					t.Fatal("no canary shows even with --include-key-names")
				}
				// With a sound copy beside it, the findings name the keys that differ.
				files := bundleFiles(t, tool.bundleTo(out, []string{dir, "--log", "etcd.log", c.Members[0].Dir}[:3+round%2]...))
				if leak := a.escaped(files); leak != "" {
					t.Fatalf("round %d: %s", round, leak)
				}
				if !strings.Contains(files["manifest.json"], `"caveats": []`) {
					t.Fatalf("round %d: %s", round, files["manifest.json"])
				}
				key, err := os.ReadFile(filepath.Join(out, bundle.KeyName))
				fixtures.Must(t, err)
				if bytes.Contains([]byte(fmt.Sprint(files)), key[len(key)-20:len(key)-1]) {
					t.Fatal("the key is in the bundle")
				}
			}
		})
	}
}

func TestCanariesInKineNeverReachABundle(t *testing.T) {
	t.Parallel()
	a, s, out := &canaries{rand.New(rand.NewPCG(1, 8)), map[string]string{}}, newKineScene(t), t.TempDir()
	var rows []string
	for range 30 {
		rows = append(rows, createRow(a.fill("a key", "/registry/secrets/@/@")),
			strings.Replace(createRow(a.fill("a key", "/@/@")), "'v'", a.fill("a value", "'@'"), 1))
	}
	s.sql(append(rows, a.fill("a table", "CREATE TABLE @ (@)"), "CREATE INDEX "+a.canary("an index")+" ON kine (lease)")...)
	s.settle()
	sound, err := os.ReadFile(filepath.Join(s.dir, "backup.db"))
	fixtures.Must(t, err)
	for round := range *canaryRounds {
		damaged := slices.Clone(sound)
		for range 1 + a.IntN(6) {
			page := damaged[a.IntN(len(damaged)/sqlitePage)*sqlitePage:][:sqlitePage]
			copy(page[[]int{8, 28, 108, sqlitePage - 24, a.IntN(sqlitePage)}[a.IntN(5)]:], a.canary("damage"))
		}
		fixtures.Must(t, os.WriteFile(s.path, damaged, 0o600))
		files := bundleFiles(t, s.bundleTo(out, "state.db", "backup.db"))
		if leak := a.escaped(files); leak != "" || strings.Contains(files["manifest.json"], "Redaction has changed") {
			t.Fatalf("round %d: %s%s", round, leak, files["manifest.json"])
		}
	}
}

func TestRecordedCanariesNeverReachABundle(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	a := &canaries{planted: map[string]string{}}
	for _, name := range []string{truth.Canaries.Secret, truth.Canaries.Name, truth.Canaries.Env} {
		a.planted[name[strings.LastIndexByte(name, '-'):]] = name
	}
	a.planted[truth.Namespace.Name], a.planted[strings.Split(truth.WrongAPIVersion, "/")[3]] = "the deleted namespace", "a finding's namespace"
	path := tool.bundleTo(t.TempDir(), "m1", recordedKeys)
	same(t, "what has escaped", a.escaped(bundleFiles(t, path)), "")
	tool.expect(exitFound, "diagnose", path).says("/registry/configmaps/anon-", "names v1 DeploymentConfig")
	tool.ok("inspect", "space", path, "--limit", "0").says("/registry/secrets/", "/registry/apps.example.com/deploymentconfigs/")
}
